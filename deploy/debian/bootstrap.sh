#!/bin/sh
# Makes a minimal Debian system. Usage: bootstrap.sh SUITE TARGET MMDEBSTRAP-OPTION...
# The packages come from $MIRROR and $SECURITY_MIRROR, or else from where this machine's do.
set -eu
suite=$1 target=$2
shift 2

# shellcheck disable=SC2016 # apt's own variable
configured() { apt-get indextargets --format '$(REPO_URI)' "Label: $1" | head -1; }
mirror=${MIRROR:-$(configured Debian)}
security=${SECURITY_MIRROR:-$(configured Debian-Security)}
if [ -z "$mirror" ] || [ -z "$security" ]; then
	echo "apt knows no Debian mirror: run apt-get update, or set MIRROR and SECURITY_MIRROR" >&2
	exit 1
fi

exec mmdebstrap --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$@" \
	"$suite" "$target" "deb $mirror $suite main" "deb $security $suite-security main"
