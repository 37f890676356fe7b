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

CGO_ENABLED=0 GOARCH=$ARCH go build -trimpath -ldflags='-s -w' -o "$STAGE/bin/" ./cmd/...
# The programs in bin/ describe themselves, since those just built may be for another processor.
programs=$(ls "$STAGE/bin")
mkdir "$STAGE/bash" "$STAGE/zsh" "$STAGE/fish"
for program in $programs; do
	"bin/$program" completion bash >"$STAGE/bash/$program"
	"bin/$program" completion zsh >"$STAGE/zsh/_$program"
	"bin/$program" completion fish >"$STAGE/fish/$program.fish"
done
# shellcheck disable=SC2086 # a list of words
deploy/debian/manpages.sh "$STAGE/man" $programs

mkdir -p "$(dirname "$output")"
"$nfpm" package --config deploy/debian/nfpm.yaml --packager deb --target "$output"
