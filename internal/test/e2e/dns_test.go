package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

func TestRefusedNameNeverLeaves(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "evil.test. A 203.0.113.66")
	policy := l.policy(`
		allow "all-of-a" { domains = ["a.test", "*.a.test"] }
		deny "tracking" { domains = ["t.a.test"] }`)
	for _, how := range []string{"", "+tcp", "@198.51.100.53", "@203.0.113.53 +tcp", "@2001:db8:1::53", "@2001:db8:1::53 +tcp"} {
		l.run("dig +short a.test "+how, policy).prints("203.0.113.1\n")
		l.run("dig evil.test t.a.test "+how, policy).exits(0, "NXDOMAIN", "EDE: 15 (Blocked)", "reason no_rule", `rule "tracking", reason deny_rule`)
	}
	l.run(`dig 'x\.a.test' 'a\027[2J.a.test' . ; dig a.test ANY; dig a.test NULL; dig a.test TXT CH`, policy).exits(0, "reason malformed", "NOTIMP")
	equal(t, "malformed names", l.count("verdict=deny reason=malformed"), 2)
	l.audited("name=. reason=no_rule")
	equal(t, "unsupported questions", l.count("verdict=deny reason=unsupported"), 3)
	l.asked("a.test")
	l.reached("198.51.100.53", "203.0.113.53 2001:db8:1::53")
	for _, query := range l.Resolver.Queries() {
		equal(t, "question", query.Question[0], dns.Question{Name: "a.test.", Qtype: dns.TypeA, Qclass: dns.ClassINET})
	}
}

func TestUpstreamQueryIsBuiltAfresh(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. 0 A 203.0.113.1")
	in := l.enter("--allow=a.test")
	for range 3 {
		query := new(dns.Msg).SetQuestion("A.tEsT.", dns.TypeA).SetEdns0(4000, true)
		query.Id, query.CheckingDisabled, query.Zero = 0x4141, true, true
		query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("secret")}}
		query.Ns = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: "secret.", Rrtype: dns.TypeTXT}, Txt: []string{"secret"}}}
		reply := in.exchange(query)
		equal(t, "answers", len(reply.Answer), 1)
		equal(t, "the question in the reply", reply.Question[0].Name, "A.tEsT.")
	}
	ids := map[uint16]bool{}
	for _, query := range l.Resolver.Queries() {
		want := new(dns.Msg).SetQuestion("a.test.", dns.TypeA).SetEdns0(1232, false)
		ids[query.Id], want.Id = true, query.Id
		equal(t, "upstream query", query.String(), want.String())
	}
	if len(ids) < 2 {
		t.Errorf("identifiers: %v", ids)
	}

	conn, err := in.dial(unix.SOCK_DGRAM, gateResolver)
	check(t, err)
	for _, junk := range []string{"x", "\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00", strings.Repeat("\xc0", 600)} {
		fmt.Fprint(conn, junk)
	}
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	in.leave().exits(0)
	equal(t, "malformed queries", l.count("kind=dns reason=malformed"), 3)
}

func TestZonesKeepTheirNames(t *testing.T) {
	l := newLab(t)
	inner, err := l.ServeDNS("10.10.11.2:53")
	check(t, err)
	inner.Set("db.lab.test. A 10.10.11.6", "www.lab.test. CNAME cdn.test.", "cdn.test. A 10.10.66.66", "6.11.10.10.in-addr.arpa. PTR db.lab.test.")
	l.Resolver.Set("cdn.test. A 203.0.113.1", "a.test. CNAME db.lab.test.", "db.lab.test. A 203.0.113.66")
	l.web("10.10.11.5:80")
	policy := l.policy(`
		dns {
		  zone "lab.test" {
		    upstreams = ["10.10.11.2"]
		    records   = { "files.lab.test" = ["10.10.11.5", "2001:db8:1::5"] }
		  }
		  zone "static.test" { records = { "x.static.test" = ["10.10.11.9"] } }
		  zone "6.11.10.10.in-addr.arpa" { upstreams = ["10.10.11.2"] }
		}
		allow "lab" { cidrs = ["10.10.11.0/24"] }
		allow "a" { domains = ["a.test"] }
		kill_switch { on_outbound_dns = true }`)
	in := l.enter(policy)
	in.resolves("files.lab.test", dns.TypeAAAA, "NOERROR 2001:db8:1::5")
	in.resolves("files.lab.test", dns.TypeMX, "NOERROR")
	in.resolves("db.lab.test", dns.TypeA, "NOERROR 10.10.11.6")
	in.resolves("none.lab.test", dns.TypeA, "NXDOMAIN")
	in.resolves("none.static.test", dns.TypeA, "NXDOMAIN")
	in.resolves("www.lab.test", dns.TypeA, "NOERROR cdn.test. 203.0.113.1")
	in.resolves("a.test", dns.TypeA, "NOERROR db.lab.test. 10.10.11.6")
	in.resolves("5.11.10.10.in-addr.arpa", dns.TypePTR, "NOERROR files.lab.test.")
	reverse, _ := dns.ReverseAddr("2001:db8:1::5")
	in.resolves(reverse, dns.TypePTR, "NOERROR files.lab.test.")
	in.resolves("6.11.10.10.in-addr.arpa", dns.TypePTR, "NOERROR db.lab.test.")
	in.resolves("secret.7.11.10.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
	in.resolves("app.localhost", dns.TypeA, "NOERROR 127.0.0.1")
	in.leave().prints("ready\n")
	l.asked("a.test cdn.test")
	l.run(`curl -sS files.lab.test; curl -sS -x $POSTERN_PROXY files.lab.test`, policy).prints("hello files.lab.test/\nhello files.lab.test/\n")
}

func TestAnswersAreChecked(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set(
		"chain.test. CNAME one.cdn.", "one.cdn. CNAME two.cdn.", "two.cdn. A 203.0.113.1", "loop.test. CNAME loop.test.",
		"cloak.test. CNAME tracker.cdn.", "tracker.cdn. A 203.0.113.2",
		"mixed.test. A 10.10.0.9", "mixed.test. A 203.0.113.3", "mixed.test. AAAA ::ffff:10.10.0.9",
		"self.test. A 192.0.2.2", "blocked.test. A 203.0.113.66",
		`svc.test. HTTPS 1 . mandatory=ech alpn=h2 ipv4hint=10.10.0.9 ech=AAAA`)
	l.Resolver.Override(func(_, reply *dns.Msg) *dns.Msg {
		extra, _ := dns.NewRR("bystander.test. A 203.0.113.99")
		reply.Answer, reply.Extra = append(reply.Answer, extra), []dns.RR{extra}
		return reply
	})
	in := l.enter(l.policy(`
		allow "all" { domains = ["*.test"] }
		deny "tracker" { domains = ["tracker.cdn"] }
		deny "bad-host" { cidrs = ["203.0.113.66"] }`))
	in.resolves("chain.test", dns.TypeA, "NOERROR one.cdn. two.cdn. 203.0.113.1")
	in.resolves("two.cdn", dns.TypeA, "NXDOMAIN")
	in.resolves("loop.test", dns.TypeA, "SERVFAIL")
	in.resolves("cloak.test", dns.TypeA, "NXDOMAIN")
	in.resolves("mixed.test", dns.TypeA, "NOERROR 203.0.113.3")
	in.resolves("mixed.test", dns.TypeAAAA, "NOERROR")
	in.resolves("self.test", dns.TypeA, "NXDOMAIN")
	in.resolves("blocked.test", dns.TypeA, "NXDOMAIN")
	in.resolves("svc.test", dns.TypeHTTPS, `NOERROR 1 . alpn="h2"`)
	if _, err := in.dial(unix.SOCK_STREAM, "203.0.113.99:80"); err == nil {
		t.Error("a record that nobody asked for was pinned")
	}
	l.web("203.0.113.1:80")
	contains(t, in.say("203.0.113.1:80", get("/", "chain.test")), "hello chain.test/")
	l.reached("203.0.113.1:80", "203.0.113.99")
	in.leave()
	l.audited("name=tracker.cdn rule=tracker", "name=mixed.test address=10.10.0.9 reason=private_address", "name=blocked.test rule=bad-host")
}

func TestNameThatLeadsInsideIsRefusedOnEveryPath(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 10.10.0.9", "b.test. A 127.0.0.1")
	l.web("10.10.0.9:80", "10.10.0.9:443")
	loopback := l.web("127.0.0.1:80")
	const script = `for how in "" "-x $POSTERN_PROXY" "-p -x $POSTERN_PROXY" "--resolve a.test:80:10.10.0.9"; do curl -sf $how http://a.test/ || echo refused; done`
	l.run(script+`; curl -s -x $POSTERN_PROXY a.test`, "--allow=*.test").exits(0, strings.Repeat("refused\n", 4), "reason private_address")
	l.run(`curl -s -x $POSTERN_PROXY b.test 127.0.0.1 0.0.0.0 192.0.2.2 | grep -c 'reason .*_address'`, "--allow=*.test", "--allow=0.0.0.0/0").exits(0, "4\n")
	l.reached("", "10.10.0.9")
	equal(t, "requests on the host's loopback", loopback.String(), "")
	l.run("curl -sS -x $POSTERN_PROXY 127.0.0.1", "--allow=127.0.0.1:80").exits(0, "hello 127.0.0.1/\n", "works only through $POSTERN_PROXY")
	l.run(script, l.policy(`allow "wiki" {
		  domains     = ["a.test"]
		  resolves_to = ["10.10.0.0/24"]
		}`)).exits(0, strings.Repeat("hello a.test/\n", 4))
	l.reached("10.10.0.9", "")
	equal(t, "allowed requests on the host's loopback", loopback.String(), "127.0.0.1/\n")
}

func TestRotatingAddressesKeepWorking(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.1:80", "203.0.113.2:80", "203.0.113.3:80")
	in := l.enter("--allow=a.test")
	for i := 1; i <= 2; i++ {
		l.Resolver.Set("a.test. 0 CNAME edge.cdn.", fmt.Sprint("edge.cdn. 0 A 203.0.113.", i))
		in.resolves("a.test", dns.TypeA, fmt.Sprint("NOERROR edge.cdn. 203.0.113.", i))
	}
	l.Resolver.Set("a.test. A 203.0.113.3")
	contains(t, in.say("203.0.113.1:80", get("/", "a.test")), "hello a.test/")
	contains(t, in.say("203.0.113.2:80", get("/", "a.test")), "hello a.test/")
	if _, err := in.dial(unix.SOCK_STREAM, "203.0.113.3:80"); err == nil {
		t.Error("an address that this client was never given is open")
	}
	l.reached("203.0.113.1 203.0.113.2", "203.0.113.3")
}

func TestHostsFileNeedsNoLookup(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.77:80")
	l.run("curl -s listed.test").exits(7, "--allow listed.test:80")
	l.reached("", "203.0.113.77")
	l.run("curl -sS listed.test; curl -sS -x $POSTERN_PROXY listed.test; getent ahosts $(uname -n) >/dev/null", "--allow=listed.test").
		prints("hello listed.test/\nhello listed.test/\n")
	l.asked("")
	l.reached("203.0.113.77", "")
	l.run("curl -s unlisted.test", "--allow=unlisted.test").exits(6)
	l.asked("unlisted.test")
}

func TestLargeAnswersReachEveryLibc(t *testing.T) {
	l := newLab(t)
	records := []string{"small.test. A 203.0.113.1", "small.test. AAAA 2001:db8:1::1", "big.test. A 203.0.113.1"}
	for i := range 60 {
		records = append(records, fmt.Sprintf("big.test. AAAA 2001:db8:1::%d", i+1))
	}
	l.Resolver.Set(records...)
	l.compile("cc", "resolve.c")
	l.compile("musl-gcc", "resolve.c", "-static")
	l.run(`./cc small.test; ./musl-gcc small.test; probe resolve small.test; ./cc big.test; probe resolve big.test
		test $(./musl-gcc big.test) -gt 10 && dig +short big.test AAAA | wc -l; dig +ignore big.test AAAA | grep -c 'flags:.* tc'`, "--allow=*.test").
		prints("2\n2\n2\n61\n61\n60\n1\n")
}

func TestUpstreamFailoverAndCache(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. 60 A 203.0.113.1", "b.test. 60 A 203.0.113.2")
	for address, change := range map[string]func(query, reply *dns.Msg) *dns.Msg{
		"203.0.113.51:53": func(_, _ *dns.Msg) *dns.Msg { return nil },
		"203.0.113.52:53": func(query, _ *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure) },
		"203.0.113.53:53": func(_, reply *dns.Msg) *dns.Msg { reply.Question[0].Name = "other.test."; return reply },
	} {
		broken, err := l.ServeDNS(address)
		check(t, err)
		broken.Override(change)
	}
	in := l.enter("--allow=*.test", l.policy(`dns { upstreams = ["203.0.113.50", "203.0.113.51", "203.0.113.52", "203.0.113.53", "198.51.100.53"] }`))
	for range 3 {
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	}
	equal(t, "queries for three lookups", len(l.Resolver.Queries()), 1)
	in.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.2")
	n, err := l.Arrivals("203.0.113.51:53")
	check(t, err)
	equal(t, "queries to the silent upstream", n, 1)
	in.leave()
	l.run("dig a.test", "--allow=a.test", l.policy(`dns { upstreams = ["203.0.113.50"] }`)).exits(0, "SERVFAIL", "EDE: 22")
}

func TestDirectDNSIsTheOnlyWayToAnotherResolver(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	for _, address := range []string{"10.10.11.2:53", "10.10.11.3:53"} {
		other, err := l.ServeDNS(address)
		check(t, err)
		other.Set("x.test. A 10.10.11.9")
	}
	policy := l.policy(`
		allow "lab" { cidrs = ["10.10.11.0/24"] }
		allow "a" { domains = ["a.test"] }
		allow "resolver" {
		  cidrs      = ["10.10.11.2"]
		  direct_dns = true
		}`)
	l.run("for tcp in +notcp +tcp; do dig +short $tcp @10.10.11.2 x.test; dig +short $tcp @10.10.11.3 a.test; done; dig +short a.test", policy).
		prints("10.10.11.9\n203.0.113.1\n10.10.11.9\n203.0.113.1\n203.0.113.1\n")
	l.run("dig @10.10.11.3 x.test; curl -sSp -x $POSTERN_PROXY 10.10.11.3:53", policy).exits(56, "NXDOMAIN", "dns_port")
	l.reached("10.10.11.2:53", "10.10.11.3")
}

func TestLookupsWorkWhateverTheHostUses(t *testing.T) {
	l := newLab(t)
	stub, err := l.ServeDNS("127.0.0.53:53")
	check(t, err)
	stub.Set("a.test. A 203.0.113.1")
	l.write(l.base+"/stub-resolv.conf", "nameserver 127.0.0.53\nsearch corp.test\n")
	check(t, exec.Command("sh", "-ec", `cp -a /etc "$0/etc"; cd "$0/etc"; ln -sf "$0/stub-resolv.conf" resolv.conf
		echo 'hosts: resolve [UNAVAIL=return] dns' > nsswitch.conf; echo root:x:0:0::/:/bin/sh > passwd`, l.base).Run())
	l.before = func() error { return unix.Mount(l.base+"/etc", "/etc", "", unix.MS_BIND, "") }
	l.bare(`state() { cat /proc/self/mountinfo /etc/resolv.conf; cut -d: -f1 /proc/net/dev; cat /proc/net/route; }; before=$(state)
		postern run --allow a.test -- sh -c 'id -un; getent ahostsv4 a.test | head -1; getent hosts evil.test'
		test "$before" = "$(state)"`).exits(0, "tester\n203.0.113.1 ", "lookup of evil.test:")
	equal(t, "names at the stub", strings.Join(stub.Names(), " "), "a.test")
}
