#!/bin/sh
# Installs, uses and removes the package. It runs inside the throwaway system of package.sh.
# Usage: installed.sh PROGRAM...
set -eu
# shellcheck source=deploy/debian/test/checks.sh
. /opt/checks.sh

as_user() { runuser --user tester -- sh -c 'cd && exec "$@"' sh "$@"; }
profiles() { apparmor_parser --skip-kernel-load --skip-cache "$@" /etc/apparmor.d; }
completions() {
	bash -c '. /usr/share/bash-completion/bash_completion; . /usr/share/bash-completion/completions/postern
		COMP_WORDS=(postern ser) COMP_CWORD=1 COMP_LINE="postern ser" COMP_POINT=11
		__start_postern postern ser postern; printf "%s\n" "${COMPREPLY[@]}"'
}
clean_man_pages() {
	for page in /usr/share/man/man?/postern*; do
		warnings=$(LC_ALL=C.UTF-8 MANWIDTH=120 man --warnings=mac --local-file "$page" 2>&1 >/dev/null)
		[ -z "$warnings" ] || { echo "$page: $warnings" && return 1; }
	done
}

useradd --create-home tester
check "the package installs" dpkg --install /opt/postern.deb
check "the gateway is not enabled" prints '^disabled$' systemctl is-enabled postern.service
check "nor is the closing unit" prints '^disabled$' systemctl is-enabled postern-close.service
check "systemd accepts the units" systemd-analyze verify --recursive-errors=yes postern.service postern-close.service
check "the service's user exists" id postern
check "the starting policy is valid" postern policy check /etc/postern/policy.d
check "an ordinary user runs the demo" as_user postern demo
check "and wraps a command" exits 7 as_user postern run -- sh -c 'exit 7'
check "which a forbidden lookup ends" exits 122 as_user postern run --policy /usr/share/doc/postern/examples/lab.hcl -- getent hosts example.net
for program; do
	check "$program runs" "$program" version
	check "and has a man page" man --where 1 "$program"
	check "and completions" ls "/usr/share/bash-completion/completions/$program" \
		"/usr/share/zsh/vendor-completions/_$program" "/usr/share/fish/vendor_completions.d/$program.fish"
done
check "a man page lists the flags" prints --masquerade man postern-serve
check "the man pages have no warnings" clean_man_pages
check "bash completes a command" prints '^serve' completions

check "AppArmor parses all its profiles" profiles
if apparmor_parser --skip-kernel-load --skip-cache /usr/share/postern/apparmor >/dev/null 2>&1; then
	check "this AppArmor knows userns, and has the profile" prints usr.bin.postern profiles --names
else
	check "this AppArmor does not know userns, and is spared the profile" test ! -L /etc/apparmor.d/usr.bin.postern
fi

echo 'allow "mine" { domains = ["example.com"] }' >>/etc/postern/policy.d/local.hcl
check "the package installs over itself" dpkg --install /opt/postern.deb
check "an edited policy is kept" grep mine /etc/postern/policy.d/local.hcl
check "the units can be enabled" systemctl enable postern.service
check "the package is purged" dpkg --purge postern
check "nothing of it stays in /etc or /usr" test -z "$(find /etc /usr -name '*postern*')"
