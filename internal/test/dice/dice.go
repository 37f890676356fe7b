// Package dice makes seeded policies, and things for a client to try under them, from few enough
// parts that rules often match and often overlap. Only tests may import it.
package dice

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"

	"postern/internal/judge"
	"postern/rules"
)

// ZoneServer is the upstream of the zone corp.test. The names of lab.test are in the policy itself.
const ZoneServer = "10.10.53.53:53"

// Trial is one thing that a client tries. No other trial of its policy has its address.
type Trial struct {
	Client int
	// Name, if set, leads to the address. So do the Neighbours, which the client looks up first.
	Name       string
	Neighbours []string
	Address    netip.Addr
	// Protocol is a scheme of policy explain: dns, tcp, udp or icmp.
	Protocol string
	Port     int
	// A TCP flow speaks raw, http or tls. It goes directly, or via connect, socks or get. Unless it is raw, it makes a request.
	Speaks, Via, Method, Path string
}

// Host is the destination as a URL has it.
func (t Trial) Host() string {
	switch {
	case t.Name != "":
		return t.Name
	case t.Address.Is6():
		return "[" + t.Address.String() + "]"
	}
	return t.Address.String()
}

// Target is the trial as policy explain takes it.
func (t Trial) Target() string {
	switch {
	case t.Method != "":
		return fmt.Sprint(t.Method, " https://", t.Host(), ":", t.Port, t.Path)
	case t.Port == 0:
		return t.Protocol + "://" + t.Host()
	}
	return fmt.Sprint(t.Protocol, "://", t.Host(), ":", t.Port)
}

// Source is the client's address in a gateway's segment.
func (t Trial) Source() netip.Addr {
	if t.Address.Is6() && t.Via == "" {
		return netip.MustParseAddr(fmt.Sprint("fd77::", t.Client))
	}
	return netip.MustParseAddr(fmt.Sprint("10.77.1.", t.Client))
}

// Visit is the trial as the judge takes it, but for its source and its neighbours.
func (t Trial) Visit() judge.Visit {
	f, err := rules.ParseTarget(t.Target())
	if err != nil {
		panic(err)
	}
	f.Address = t.Address
	v := judge.Visit{Flow: f, Untunnelled: t.Via == "get", Opening: map[string]judge.Opening{"raw": judge.Opaque, "http": judge.HTTP, "tls": judge.TLS}[t.Speaks]}
	if t.Via != "" {
		v.Way = judge.Proxied
	}
	return v
}

// Dice gives the same for the same seed.
type Dice struct{ *rand.Rand }

// New seeds dice.
func New(seed uint64) Dice { return Dice{rand.New(rand.NewPCG(seed, 0))} }

func (d Dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d Dice) one(words string) string {
	list := strings.Fields(words)
	return list[d.IntN(len(list))]
}

// list gives an attribute with up to most of the words.
func (d Dice) list(attribute, words string, most int) string {
	list := strings.Fields(words)
	d.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return fmt.Sprintf("  %s = [\"%s\"]\n", attribute, strings.Join(list[:1+d.IntN(most)], `", "`))
}

// Trials makes up to 128.
func (d Dice) Trials(count int) (list []Trial) {
	for i, n := range d.Perm(128)[:count] {
		name := func(patterns string) string { return strings.Replace(d.one(patterns), "?", fmt.Sprint("n", i), 1) }
		network := d.one("10.10.1. 10.10.2. 198.51.100. 203.0.113. 203.0.113. 2001:db8:1:1:: 2001:db8:1:2::")
		t := Trial{Client: 1 + d.IntN(2), Address: netip.MustParseAddr(fmt.Sprint(network, 64+n)), Protocol: d.one("dns icmp udp udp tcp tcp tcp tcp tcp tcp tcp tcp")}
		if t.Protocol == "dns" || !d.oneIn(4) {
			t.Name = name("a.test b.test www.a.test ?.a.test ?.a.test ?.www.a.test ?.b.test ?.b.test ?.c.test ?.corp.test ?.lab.test")
		}
		for n := range max(0, d.IntN(4)-1) {
			t.Neighbours = append(t.Neighbours, fmt.Sprint("m", n, name("?.a.test ?.www.a.test ?.b.test ?.corp.test")))
		}
		if t.Protocol == "tcp" || t.Protocol == "udp" {
			t.Port = []int{80, 443, 443, 22, 8005, 8005}[d.IntN(6)]
		}
		if t.Protocol == "tcp" {
			t.Speaks = d.one("raw http http tls tls")
			if d.oneIn(2) {
				t.Via = d.one("connect socks get")
			}
			if t.Via == "get" {
				t.Speaks = "http"
			}
			if t.Speaks != "raw" {
				t.Method, t.Path = d.one("GET GET POST"), d.one("/ /admin/x /docs/x")
			}
		}
		list = append(list, t)
	}
	return list
}

const (
	someNames    = "a.test b.test www.a.test *.www.a.test *.b.test *.corp.test *.lab.test"
	someNetworks = "10.10.1.0/25 10.10.2.0/24 198.51.100.128/25 203.0.113.0/25 2001:db8:1:1::/64 2001:db8:1:2::100/120"
	wideNetworks = "0.0.0.0/0 ::/0 10.10.0.0/16 203.0.113.0/24 2001:db8:1::/48"
	someSources  = "10.77.1.1 10.77.1.2 fd77::1 fd77::2 10.77.0.0/16 fd77::/64"
)

func (d Dice) rule(verdict string, number int, requests bool) string {
	names, networks := someNames, someNetworks
	grants := verdict == "allow" || verdict == "ask"
	if grants {
		names, networks = names+" *.a.test *.a.test *.test *", networks+" "+wideNetworks
	}
	var body string
	switch d.IntN(8) {
	case 0:
		body = "  domains = [\"*.test\"]\n" + d.list("except", someNames+" *.a.test", 4)
	case 1:
		body = "  cidrs = [\"10.10.0.0/16\", \"2001:db8:1::/48\"]\n" + d.list("except", "10.10.1.0/24 10.10.2.128/25 2001:db8:1:1::/64", 2)
	case 2, 3, 4:
		body = d.list("cidrs", networks, 2)
	default:
		body = d.list("domains", names, 3)
	}
	if grants && strings.Contains(body, "domains") && d.oneIn(3) {
		body += d.list("resolves_to", someNetworks+" "+wideNetworks, 4)
	}
	hasPorts := d.oneIn(2) || !grants && strings.Contains(body, "except")
	if hasPorts {
		body += d.list("ports", "80 443 22 8000-8100 1-1024", 3)
	}
	switch {
	case requests && verdict != "ask" && strings.Contains(body, "domains") && d.oneIn(2):
		body += []string{d.list("paths", "/admin/** /docs/** /**", 2), d.list("methods", "GET POST", 1)}[d.IntN(2)]
	case d.oneIn(2):
	case hasPorts:
		body += d.list("protocols", "tcp udp", 2)
	default:
		body += d.list("protocols", "tcp udp icmp", 3)
	}
	if d.oneIn(6) {
		body += d.list("sources", someSources, 3)
	}
	return fmt.Sprintf("%s \"%s%d\" {\n%s}\n", verdict, d.one("a m z"), number, body)
}

// Policy returns a policy's text. With requests, it inspects, and some of its rules are about methods and paths.
func (d Dice) Policy(trials []Trial, requests bool) (text string) {
	for i, verdict := range strings.Fields("allow allow allow allow allow allow deny kill ask deny allow kill ask")[:9+d.IntN(5)] {
		text += d.rule(verdict, i, requests)
	}
	if requests {
		text += "allow \"inspected\" {\n  domains = [\"spare.example\"]\n  inspect = true\n}\n"
	}
	dryRun := !d.oneIn(3) // each real kill costs a new run
	text += fmt.Sprintf("kill_switch {\n  on_outbound_dns = %t\n  on_unexpected_egress = %t\n  dry_run = %t\n}\n", d.oneIn(2), d.oneIn(3), dryRun)
	if d.oneIn(3) {
		text += "kill_switch \"strict\" {\n  on_unexpected_egress = true\n" + d.list("sources", someSources, 2) + "}\n"
	}
	records := `"spare.lab.test" = ["10.10.3.1"]`
	for _, t := range trials {
		if strings.HasSuffix(t.Name, ".lab.test") {
			records += fmt.Sprintf(", %q = [%q]", t.Name, t.Address)
		}
	}
	return text + fmt.Sprintf("dns {\n  zone \"corp.test\" { upstreams = [%q] }\n  zone \"lab.test\" { records = { %s } }\n}\n", ZoneServer, records)
}

// Scope is usually none.
func (d Dice) Scope() []string {
	if d.oneIn(5) {
		return []string{"10.10.1.0/24", "203.0.113.0/24", "2001:db8:1::/48"}
	}
	return nil
}

// Explained reports whether the trial is the one that policy explain supposes for
// its target: the client states its name, and connects directly unless it cannot look the name up.
func (t Trial) Explained(resolves bool) bool {
	return t.Speaks != "raw" && (t.Protocol == "dns" || t.Name == "" && t.Via == "" || t.Name != "" && (t.Via == "") == resolves)
}
