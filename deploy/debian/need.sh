#!/bin/sh
# Installs those of the named Debian packages that are missing, and says so. Usage: need.sh PACKAGE...
set -eu
if ! command -v apt-get >/dev/null; then
	echo "This needs Debian or Ubuntu, with these packages: $*" >&2
	exit 1
fi
missing=
for package; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing what is missing:$missing"
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
as_root apt-get update -qq
# shellcheck disable=SC2086 # a list of words
as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends $missing
