#!/bin/sh
# Installs those of the Debian packages listed in a file that are missing.
set -eu

if ! command -v dpkg-query >/dev/null; then
  echo "note: this is not Debian, so the packages in $1 are yours to install" >&2
  exit 0
fi

missing=
while read -r package; do
  status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
  [ "$status" = installed ] || missing="$missing $package"
done <"$1"
[ -n "$missing" ] || exit 0

echo "Installing$missing"
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get update --quiet

# Debian 12 has LLVM 22 in its security suite, which a minimal system may not list. Then that
# suite of the same mirror serves this one installation, and the system's sources stay as they are.
set --
if ! apt-cache show clang-22 >/dev/null 2>&1; then
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' | head -n 1)
  codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
  sources=$(mktemp --suffix .list)
  trap 'rm -f "$sources"' EXIT
  cat /etc/apt/sources.list >"$sources" 2>/dev/null || true
  echo "deb ${mirror%/}-security $codename-security main" >>"$sources"
  set -- --option "Dir::Etc::SourceList=$sources"
  $sudo apt-get "$@" update --quiet
fi
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive \
  apt-get "$@" install --quiet --yes --no-install-recommends $missing
