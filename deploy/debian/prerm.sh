#!/bin/sh
# Leaves the segment closed: removing a filter must not set its clients free.
set -e
[ "$1" = remove ] || exit 0

if command -v systemctl >/dev/null; then
	systemctl --quiet disable postern.service postern-close.service
fi
if [ -d /run/systemd/system ]; then
	systemctl stop postern.service postern-close.service
fi

profile=/etc/apparmor.d/usr.bin.postern
if [ -L $profile ]; then
	if aa-enabled --quiet 2>/dev/null; then
		apparmor_parser --remove $profile || true
	fi
	rm $profile
fi
