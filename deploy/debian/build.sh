#!/bin/sh
# Builds the Debian package. Usage: build.sh NFPM OUTPUT, from the top of the checkout, after `make build`.
set -eu
nfpm=$1 output=$2

# The latest tag with its distance, or else a version that sorts before every release.
version() {
	if tag=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
		echo "${tag#v}" | sed -E 's/-([0-9]+)-g/+\1.g/; s/-/~/g'
	else
		TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format='0~git%cd.%h'
	fi
}

STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
VERSION=${VERSION:-$(version)}
ARCH=${ARCH:-$(go env GOARCH)}
MAINTAINER=${MAINTAINER:-$(git log -1 --format='%an <%ae>')}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export STAGE VERSION ARCH MAINTAINER SOURCE_DATE_EPOCH

CGO_ENABLED=0 GOARCH=$ARCH go build -trimpath -ldflags='-s -w' -o "$STAGE/postern" ./cmd/postern
for shell in bash zsh fish; do
	bin/postern completion $shell >"$STAGE/$shell"
done
deploy/debian/manpages.sh "$STAGE/man"

mkdir -p "$(dirname "$output")"
"$nfpm" package --config deploy/debian/nfpm.yaml --packager deb --target "$output"
