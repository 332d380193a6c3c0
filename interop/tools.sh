# shellcheck shell=bash
# Sourced by `run` and `lint`: makes sure that a program is there.

# require PROGRAM DEBIAN_PACKAGE
require() {
  command -v "$1" >/dev/null && return
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [ "$(id -u)" = 0 ] || apt=(sudo -n "${apt[@]}")
  if command -v apt-get >/dev/null; then
    echo "Installing $2, which has $1" >&2
    { "${apt[@]}" update && "${apt[@]}" install -y "$2"; } >&2 || true
  fi
  command -v "$1" >/dev/null && return
  echo "$1 is missing and could not be installed. Install it (on Debian: apt-get install $2) and try again." >&2
  exit 1
}

require_java() {
  require javac default-jdk-headless
  require mvn maven
}
