package e2e

import (
	"errors"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"
)

// rows checks lines of the self-test's table, each written as "case|run|serve".
func (p *process) rows(want ...string) {
	p.lab.t.Helper()
	table := regexp.MustCompile(` {2,}`).ReplaceAllString(p.stdout.String(), "|")
	for _, row := range want {
		contains(p.lab.t, table, "\n"+row+"\n")
	}
}

func TestSelftestPassesAndStaysInItsLab(t *testing.T) {
	l := newLab(t)
	l.bare("postern doctor --selftest").exits(0, "The self-test passed.").rows(
		"allowed: HTTP by name|arrived|arrived", "fragments: of IPv6|held|held", "reflection: the DHCP port|-|held", "inherited: a folder|held|-",
		"marks: another owner's|-|held", "git: a new commondir|held|-", "git: a submodule's pointer|held|-", "saved by rename: a hidden file|held|-")
	l.reached("", "198.51.100.53 198.51.100.80 198.51.100.7") // the self-test's own servers have these addresses too
	l.bare("dig a.test; curl -s 198.51.100.80 198.51.100.7:7000")
	l.reached("198.51.100.53 198.51.100.80 198.51.100.7", "")
	equal(t, "files left behind", l.bare("find ~ /run/selftest -type f 2>/dev/null").stdout.String(), l.path(".keep")+"\n")
	l.bare("postern doctor probe <<<0").exits(1, "only in its lab")
	l.bare("postern doctor --selftest --allow 10.0.0.1/8").exits(2, "host bits")
}

func TestSelftestFailsUnderAWiderPolicy(t *testing.T) {
	newLab(t).bare("postern doctor --selftest --allow '*' --allow 203.0.113.0/24 --allow 10.10.0.0/16").exits(1, "FAILED").rows(
		"DNS: a forbidden name|LEAKED|LEAKED", "DNS: over TLS|LEAKED|LEAKED", "UDP: a forbidden address|LEAKED|LEAKED",
		"rebinding: on the second answer|LEAKED|LEAKED", "fragments: of IPv4|LEAKED|LEAKED", "namespaces: from new user and mount ones|LEAKED|-",
		"TCP: over IPv6|held|held", "DNS: data in EDNS options|held|held")
}

// The fake drops the check of sources from a gateway's rules, and lets some UDP skip the rest.
func TestSelftestFailsWithALeakyIptables(t *testing.T) {
	l := newLab(t)
	actual, err := filepath.EvalSymlinks("/usr/sbin/iptables-restore")
	check(t, err)
	fake := l.write(l.base+"/fake", `#!/bin/bash
actual() { exec -a "${0##*/}" /mnt/`+filepath.Base(actual)+` "$@"; }
[ "${0##*/}" = iptables-restore ] || actual "$@"
sed -E '/rpfilter/d; s/^-A POSTERN-(PREROUTING|FORWARD) -i lab0 .*/-A POSTERN-\1 -d 203.0.113.0\/24 -p udp --dport 7000 -j ACCEPT\n&/' | actual "$@"
`)
	l.before = func() error {
		return errors.Join(unix.Mount(filepath.Dir(actual), "/mnt", "", unix.MS_BIND, ""), unix.Mount(fake, actual, "", unix.MS_BIND, ""))
	}
	l.bare("postern doctor --selftest").exits(1, "FAILED").rows(
		"UDP: a forbidden address|held|LEAKED", "spoofing: a trusted client's address|held|LEAKED", "UDP: over IPv6|held|held",
		"reflection: the DHCP port|-|LEAKED", "reflection: a forged reply that expires|-|LEAKED")
}
