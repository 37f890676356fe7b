#!/bin/sh
# Installs the last commit with `go install`, from a fresh clone, and runs the demo with the clone gone.
set -eu
. deploy/debian/test/checks.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "With go install:"
git clone --quiet . "$work/clone"
programs=$(cd cmd && ls -d postern*)
cd "$work"
check "a fresh clone installs" env GOBIN="$work/bin" go -C clone install ./cmd/...
rm -rf clone
check "it gives every program" test "$(ls bin)" = "$programs"
check "the installed program runs the demo" bin/postern demo
