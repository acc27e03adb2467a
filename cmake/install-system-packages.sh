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
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends $missing
