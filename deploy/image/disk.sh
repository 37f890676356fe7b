#!/bin/sh
# Turns root.tar into disk.qcow2, for BIOS and UEFI, with no loop device. Usage: fakeroot disk.sh FOLDER
set -eu
PATH=$PATH:/usr/sbin:/sbin
cd "$1"
mkdir root
tar -C root --numeric-owner -xpf root.tar

# In MiB: GRUB for BIOS, then the EFI partition, then the root, which is last so that it can grow.
efi_start=1 efi_size=15 root_start=16 root_size=4080
truncate -s $((root_start + root_size))M disk.raw
sfdisk --quiet disk.raw <<EOF
label: dos
start=${efi_start}MiB, size=${efi_size}MiB, type=ef
start=${root_start}MiB, size=${root_size}MiB, type=83, bootable
EOF
dd if=root/boot/grub/boot.img of=disk.raw bs=440 count=1 conv=notrunc status=none
dd if=root/boot/grub/core.img of=disk.raw bs=512 seek=1 conv=notrunc status=none

mkfs.vfat -C -n EFI efi.raw $((efi_size * 1024)) >/dev/null
mmd -i efi.raw ::EFI ::EFI/BOOT
mcopy -i efi.raw root/boot/grub/BOOTX64.EFI ::EFI/BOOT/
dd if=efi.raw of=disk.raw bs=1M seek=$efi_start conv=notrunc status=none

mkfs.ext4 -q -L postern-root -d root -E offset=$((root_start << 20)) disk.raw ${root_size}M

qemu-img convert -c -O qcow2 -o compression_type=zstd disk.raw disk.qcow2
