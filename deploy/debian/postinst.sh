#!/bin/sh
# Never enables or starts the gateway: on the wrong interface it would lock the operator out.
set -e
[ "$1" = configure ] || [ "$1" = triggered ] || exit 0

# AppArmor 3 cannot parse the profile, and one bad profile fails apparmor.service.
profile=/etc/apparmor.d/usr.bin.postern
if [ -e /etc/apparmor.d/abi/4.0 ]; then
	[ -e $profile ] || ln -s /usr/share/postern/apparmor $profile
	if aa-enabled --quiet 2>/dev/null; then
		apparmor_parser --replace $profile || echo "postern: AppArmor did not load $profile: run postern doctor" >&2
	fi
fi
[ "$1" = configure ] || exit 0

# Without systemd, `postern run` still works, and nothing needs the user.
if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers postern.conf
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	if [ -n "$2" ]; then
		systemctl try-restart postern.service || true
	fi
fi
