#!/bin/sh
# Even a purge keeps /var/lib/postern, since the audit log is evidence.
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
