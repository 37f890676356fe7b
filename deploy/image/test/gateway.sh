#!/bin/sh
# Boots the image, and tests the gateway and its units from a client. Usage: gateway.sh IMAGE
# shellcheck disable=SC2016 # the gateway expands its own commands
set -eu
. deploy/image/test/lab.sh

filters() {
	check "an allowed name arrives" arrives allowed.example fetch
	check "an allowed address arrives" arrives $forwarded fetch
	check "a refused name does not resolve" exits 6 fetch http://refused.example/
	check "the far side was asked for the allowed name" grep allowed.example dns.log
	check "and never for the refused one" exits 1 grep refused.example dns.log
	check "a refused address gets no packet" stopped $refused '^curl: \(7\)' fetch
}

closed() { stopped $forwarded '^curl: \((7|28)\)' fetch --max-time 10; }
host_key() { ssh-keyscan -T 60 -t ed25519 "198.51.100.1$1" 2>/dev/null | grep -o 'ssh-ed25519 .*'; }
has_another_key() { key=$(host_key 2) && [ "$key" != "$first_key" ]; }

closed_before_network() {
	gateway 1 'at() { systemctl show --value --property "$1TimestampMonotonic" "$2"; }
		closed=$(at ActiveEnter postern-close) network=$(at ExecMainStart systemd-networkd)
		echo "closed at $closed, network at $network"; [ "$closed" -gt 0 ] && [ "$closed" -lt "$network" ]'
}

echo "With BIOS and cloud-init:"
seed 1
boot 1
check "it boots, and no unit fails" booted 1
check "the segment was closed before the network came up" closed_before_network
first_key=$(host_key 1)
check "no account has a password" exits 1 gateway 1 'grep -v "^[^:]*:[!*]" /etc/shadow'
check "postern's messages are on the console" grep msg=ready console-1.log
check "a client gets a lease" lease
filters
check "the refusal is in the audit log" within 60 gateway 1 "grep -rh '\"deny\".*$refused' /var/lib/postern"
check "SSH is out of the client's reach" exits 7 fetch http://10.77.0.1:22/

gateway 1 'echo "allow {" >/etc/postern/policy.d/more.hcl'
check "reloading a bad policy fails" exits 1 gateway 1 'systemctl reload postern'
check "and leaves the old one in force" arrives allowed.example fetch
gateway 1 "echo 'allow \"more\" { cidrs = [\"$refused\"] }' >/etc/postern/policy.d/more.hcl"
check "reloading a good one succeeds" gateway 1 'systemctl reload postern'
check "the refused address, now allowed, arrives" arrives $refused fetch
check "and the far side counts its packets" test "$(packets $refused)" -gt 0

gateway 1 'systemctl restart systemd-networkd; /usr/lib/systemd/systemd-networkd-wait-online --interface eth0'
check "the proxy survives a restart of systemd-networkd" arrives allowed.example fetch
check "the watchdog has left a healthy daemon alone" prints '^0$' gateway 1 'systemctl show --value -p NRestarts postern'
gateway 1 'systemctl kill --signal STOP postern'
check "it ends a frozen one" within 300 gateway 1 'journalctl --unit postern | grep "Watchdog timeout"'
check "which starts again" within 300 arrives allowed.example fetch

gateway 1 'postern ctl kill 52:54:00:00:02:01; systemctl restart postern'
check "a quarantine outlives a restart" stopped $forwarded '^curl: \(7\)' fetch
gateway 1 'postern ctl release 52:54:00:00:02:01'
check "and ends with a release" arrives $forwarded fetch

gateway 1 'rm /etc/postern/policy.d/lab.hcl /etc/postern/policy.d/more.hcl; systemctl reload postern'
check "the policy that it ships with refuses" stopped $forwarded '^curl: \(7\)' fetch
gateway 1 "echo 'allow \"again\" { cidrs = [\"$forwarded\"] }' >/etc/postern/policy.d/more.hcl; systemctl reload postern"
check "until a rule is added" arrives $forwarded fetch
gateway 1 'systemctl stop postern'
check "a stopped gateway is closed" closed
gateway 1 'dpkg --remove postern' >/dev/null
check "and so is one whose package is removed" closed
kill "$(cat pid-1)"

echo "With UEFI and a config disk:"
: >dns.log
genisoimage -quiet -rational-rock -volid POSTERN -output config-2.iso "$tests/lab.hcl"
boot 2 -bios /usr/share/ovmf/OVMF.fd
check "a client gets a lease" lease
check "the gateway starts" within 600 arrives allowed.example fetch
filters
check "it has an SSH host key of its own" within 300 has_another_key
