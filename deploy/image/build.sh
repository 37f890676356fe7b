#!/bin/sh
# Builds the gateway's disk image. Usage: build.sh PACKAGE OUTPUT [DEBIAN-PACKAGE...], from the top of the checkout.
set -eu
package=$1 output=$2
shift 2
if [ "$(dpkg-deb --field "$package" Architecture)" != amd64 ]; then
	echo "The image is for amd64, and $package is not" >&2
	exit 1
fi

packages="linux-image-cloud-amd64 initramfs-tools zstd grub-pc-bin grub-efi-amd64-bin e2fsprogs
	systemd-sysv systemd-resolved systemd-timesyncd dbus udev login
	cloud-init cloud-guest-utils openssh-server sudo ca-certificates iproute2 iptables less $*"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The hooks may run in a user namespace that cannot read the checkout, so their files are copied in.
# shellcheck disable=SC2016 # mmdebstrap sets $1 to the new system's root
deploy/debian/bootstrap.sh trixie "$work/root.tar" --architectures=amd64 --include="$(echo "$packages" | xargs)" \
	--customize-hook='mkdir "$1/tmp/build"' \
	--customize-hook='sync-in deploy/image /tmp/build' \
	--customize-hook="upload $package /tmp/build/postern.deb" \
	--customize-hook='chroot "$1" sh /tmp/build/configure.sh'
fakeroot deploy/image/disk.sh "$work"
mv "$work/disk.qcow2" "$output"
echo "Made $output"
