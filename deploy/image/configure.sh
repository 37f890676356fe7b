#!/bin/sh
# Turns a new Debian system into the gateway. It runs inside that system.
set -eu
cd /tmp/build
dpkg --install postern.deb
cp -R --no-preserve=mode root/. /
install -D -m 644 /usr/share/postern/networkd.conf /etc/systemd/networkd.conf.d/postern.conf
systemctl enable systemd-networkd systemd-resolved postern ssh-host-keys
passwd --lock root

# Nothing of the machine that built the image stays, and no two gateways share an identity.
echo postern >/etc/hostname
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
: >/etc/machine-id
rm -f /var/lib/dbus/machine-id /etc/ssh/ssh_host_*

# Each boot loader holds all its modules, and grub.cfg follows Debian's links to the newest kernel.
printf 'search --label --set=root postern-root\nconfigfile /boot/grub/grub.cfg\n' >early.cfg
modules='part_msdos ext2 search configfile normal linux'
# shellcheck disable=SC2086 # a list of words
grub-mkimage --format=i386-pc --prefix=/boot/grub --config=early.cfg --output=/boot/grub/core.img biosdisk $modules
# shellcheck disable=SC2086
grub-mkimage --format=x86_64-efi --prefix=/boot/grub --config=early.cfg --output=/boot/grub/BOOTX64.EFI efi_gop $modules
cp /usr/lib/grub/i386-pc/boot.img /boot/grub/
