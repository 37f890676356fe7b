package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
)

func TestEveryLookupGoesToTheGate(t *testing.T) {
	files, _ := Etc(netip.MustParseAddr("192.0.0.1"))
	if got := strings.TrimSuffix(files["resolv.conf"], "search .\n"); got != "nameserver 192.0.0.1\noptions edns0\n" {
		t.Errorf("resolv.conf is %q", got)
	}
	if rest, found := strings.CutPrefix(files["nsswitch.conf"], "hosts: files dns\n"); !found || strings.Contains("\n"+rest, "\nhosts:") {
		t.Errorf("nsswitch.conf is %q", files["nsswitch.conf"])
	}
	hostname, _ := os.Hostname()
	for _, name := range []string{"localhost", hostname} {
		if !strings.Contains(strings.ToLower(files["hosts"]), strings.ToLower(name)) {
			t.Errorf("%s would need a lookup, with this hosts file:\n%s", name, files["hosts"])
		}
	}
}

func TestHostsFileGivesOnlyNamesThatLeadOut(t *testing.T) {
	hosts, known := parseHosts(`
127.0.0.1 localhost
ff02::1 ip6-allnodes
203.0.113.1	A.test alias.test # comment.test
2001:db8::1 a.test
# 203.0.113.2 disabled.test
nonsense broken.test
203.0.113.3`)
	got := map[string]string{}
	for name, addresses := range hosts {
		got[name.String()] = fmt.Sprint(addresses)
	}
	if want := "map[a.test:[203.0.113.1 2001:db8::1] alias.test:[203.0.113.1]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if !known["localhost"] || known["broken.test"] {
		t.Errorf("the known names are %v", known)
	}
}

func TestUserIsFoundByUserIDAlone(t *testing.T) {
	const passwd = "root:x:0:0::/root:/bin/sh\n\nme:x:1000:100::/home/me:/bin/sh\n"
	for uid, want := range map[int]bool{0: true, 1000: true, 100: false} {
		if hasUser(passwd, uid) != want {
			t.Errorf("user %d: want %v", uid, want)
		}
	}
}
