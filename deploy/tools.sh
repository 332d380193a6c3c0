# shellcheck shell=bash
# Sourced by `lint` and `check`, in this directory: puts the validators on the PATH.

tools=$(realpath -m ../target/deploy-tools)
PATH=$PATH:$tools/conda/bin:$tools/debian/usr/bin:$tools/python/bin

has() { hash "$@" 2>/dev/null; }

from_conda() {
  has micromamba || { echo "Install helm and docker-compose, or micromamba." >&2 && return 1; }
  micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge \
    kubernetes-helm=4 docker-compose=5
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
  python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --target "$tools/python" "$@"
}

install_tools() {
  local job jobs=()
  mkdir -p "$tools"
  has helm docker-compose || { from_conda & jobs+=($!); }
  has promtool || { from_debian & jobs+=($!); }
  has ruff || { from_pypi ruff==0.17.8 & jobs+=($!); }
  for job in "${jobs[@]}"; do wait "$job"; done
}
