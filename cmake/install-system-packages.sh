#!/bin/sh
# Installs those of the Debian packages listed in a file that are missing.
set -eu
list=$1

has_own_mlir() {
  case ${CMAKE_FLAGS-} in *MLIR_DIR*) return 0 ;; esac
  [ -n "${MLIR_DIR-}" ] || command -v mlir-tblgen-22 >/dev/null ||
    mlir-tblgen --version 2>/dev/null | grep -q 'version 22\.'
}

# Ends the script, with an error unless MLIR 22 is here by other means.
give_up() {
  if has_own_mlir; then
    echo "note: $1, so the packages in $list are yours to install" >&2
    exit 0
  fi
  cat >&2 <<END
error: Truchet is built with LLVM and MLIR 22, but $1. Do one of these:
  - Install a wheel, which needs no LLVM. Run \`make wheel\` on Debian 12 or in a debian:12
    container, copy dist/ here, and run: pip install 'dist/WHEEL[toolkit]'
  - On Debian or Ubuntu, add LLVM 22's repository from https://apt.llvm.org, and run make again.
  - Install the equivalents of $list yourself, and set MLIR_DIR to the folder that holds
    MLIRConfig.cmake.
docs/installing.md has the details.
END
  exit 1
}

apt_has_llvm() {
  for package in clang-22 libmlir-22-dev; do
    apt-cache "$@" show $package 2>/dev/null | grep -q '^Package:' || return 1
  done
}

command -v apt-get >/dev/null && command -v dpkg-query >/dev/null ||
  give_up "this system has no apt"

missing=
while read -r package; do
  status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
  [ "$status" = installed ] || missing="$missing $package"
done <"$list"
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Looking for$missing"
$sudo apt-get update --quiet

# Debian 12 has LLVM 22 in its security suite, which a minimal system may not list. Then that
# suite of the same mirror serves this one installation, and the system's sources stay as they are.
set --
if ! apt_has_llvm; then
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' | head -n 1)
  [ -n "$mirror" ] || give_up "apt does not offer them"
  codename=$(. /etc/os-release && echo "${VERSION_CODENAME-}")
  sources=$(mktemp --suffix .list)
  trap 'rm -f "$sources"' EXIT
  cat /etc/apt/sources.list >"$sources" 2>/dev/null || true
  echo "deb ${mirror%/}-security $codename-security main" >>"$sources"
  set -- --option "Dir::Etc::SourceList=$sources"
  $sudo apt-get "$@" update --quiet && apt_has_llvm "$@" || give_up "apt does not offer them"
fi
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive \
  apt-get "$@" install --quiet --yes --no-install-recommends $missing
