# shellcheck shell=bash
# Sourced by `lint` and `check`, in this directory: puts the validators on the PATH.

tools=$(realpath -m ../target/deploy-tools)
PATH=$PATH:$tools/conda/bin:$tools/kubernetes/bin:$tools/debian/usr/bin:$tools/python/bin
export PYTHONPATH=$tools/python

has() { hash "$@" 2>/dev/null; }

from_conda() { # FOLDER PACKAGE...
  has micromamba || { echo "Install micromamba, or else: ${*:2}" >&2 && return 1; }
  micromamba create --quiet --yes --prefix "$tools/$1" --channel conda-forge "${@:2}"
}

# Only unpacked, since installing the package would start a server.
from_debian() (
  mkdir -p "$tools/debian" && cd "$tools/debian" || exit
  download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus; }
  download || { apt-get -qq update && download; }
  dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool
  rm prometheus_*.deb
)

from_pypi() {
  python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore --no-compile \
    --upgrade --target "$tools/python" ruff==0.17.8 mypy==2.5.0 pyyaml==6.0.3 types-pyyaml
}

install_tools() {
  local job jobs=()
  mkdir -p "$tools"
  has helm docker-compose || { from_conda conda kubernetes-helm=4 docker-compose=5 & jobs+=($!); }
  has promtool || { from_debian & jobs+=($!); }
  [ -d "$tools/python/mypy" ] || { from_pypi & jobs+=($!); }
  for job in "${jobs[@]}"; do wait "$job"; done
}
