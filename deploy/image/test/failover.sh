#!/bin/sh
# Follows the recipe for a pair in docs/deploy.md, and shows what a failover loses. Usage: failover.sh IMAGE
set -eu
. deploy/image/test/lab.sh

holds() { gateway "$1" 'ip -4 address show dev eth1 | grep -F 10.77.0.1/'; }
fetch_remembered() { fetch --resolve "allowed.example:80:$named" "$@"; }

# pair N LETTER makes gateway N one of the pair.
pair() {
	gateway "$1" "
		install -D -m 644 /usr/share/postern/keepalived/segment-$2.conf /etc/systemd/network/20-segment.network.d/pair.conf
		networkctl reload
		cp /usr/share/postern/keepalived/keepalived.conf /etc/keepalived/
		systemctl restart keepalived"
}

for n in 1 2; do
	seed $n
	boot $n
done
check "the first gateway boots" booted 1
check "the second gateway boots" booted 2
pair 1 a
check "the first takes the shared address" within 300 prints 'MASTER STATE' gateway 1 'journalctl --unit keepalived'
pair 2 b
check "the second stands by" within 300 prints 'BACKUP STATE' gateway 2 'journalctl --unit keepalived'
check "the first holds the address" holds 1
check "and the second does not" exits 1 holds 2
check "a client gets a lease" lease
check "an allowed name arrives" arrives allowed.example fetch
check "so does its remembered address" arrives allowed.example fetch_remembered

gateway 1 'chattr +i /var/lib/postern/audit.jsonl'
check "the first refuses when it cannot write its audit log" stopped $forwarded '^curl: \(7\)' fetch
check "and the second takes over" within 300 holds 2
check "an allowed address arrives" within 120 arrives $forwarded fetch
check "the pin is lost" stopped $named '^curl: \((7|22)\)' fetch --header "Host: allowed.example"
check "a new lookup mends that" arrives allowed.example fetch
check "a refused address gets no packet" stopped $refused '^curl: \(7\)' fetch

gateway 1 'chattr -i /var/lib/postern/audit.jsonl; systemctl restart postern'
check "the first comes back as the backup" within 300 prints 'BACKUP STATE' gateway 1 'journalctl --unit keepalived --lines 1'
kill -KILL "$(cat pid-2)"
check "and takes over when the second loses power" within 300 holds 1
check "an allowed name arrives" within 120 arrives allowed.example fetch
