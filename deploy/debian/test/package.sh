#!/bin/sh
# Tries the package on throwaway Debian systems, one with AppArmor 3 and one with 4. Usage: package.sh PACKAGE
set -eu

# The system becomes the root of new namespaces, with no network: a chroot could not make user namespaces.
# shellcheck disable=SC2016 # mmdebstrap sets $1 to the system's root
enter='unshare --mount --net --pid --fork --kill-child sh -ec '\''
	mount --rbind "$1" "$1"; cd "$1"; mount -t proc proc proc; mount -t sysfs sysfs sys; mount --rbind /dev dev
	pivot_root . mnt; umount -l /mnt
	exec env -i PATH=/usr/sbin:/usr/bin sh /opt/installed.sh $2'\'' enter "$1"'

programs=$(cd cmd && echo postern*)
for suite in bookworm trixie; do
	echo "On Debian $suite:"
	# shellcheck disable=SC2016
	deploy/debian/bootstrap.sh $suite /dev/null --quiet --include='apparmor bash-completion iptables man-db passwd systemd' \
		--customize-hook='sync-in deploy/debian/test /opt' \
		--customize-hook="upload $1 /opt/postern.deb" \
		--customize-hook="$enter '$programs'"
done
