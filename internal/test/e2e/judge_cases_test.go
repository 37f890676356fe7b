package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
)

const (
	trialsPerPolicy = 40
	// zoneServer is the upstream of the zone corp.test. The names of lab.test are in the policy itself.
	zoneServer = "10.10.53.53:53"
)

// trial is one thing that a client tries. No other trial of its policy has its address.
type trial struct {
	client int
	// name, if set, leads to the address.
	name    string
	address netip.Addr
	// protocol is a scheme of policy explain: dns, tcp, udp or icmp.
	protocol string
	port     int
	// A TCP flow speaks raw, http or tls. It goes directly, or via connect, socks or get.
	speaks, via string
}

func (c trial) String() string {
	return fmt.Sprintf("%s from client %d to %s, speaking %q via %q", c.target(), c.client, c.address, c.speaks, c.via)
}

func (c trial) host() string {
	switch {
	case c.name != "":
		return c.name
	case c.address.Is6():
		return "[" + c.address.String() + "]"
	}
	return c.address.String()
}

func (c trial) target() string {
	if c.port == 0 {
		return c.protocol + "://" + c.host()
	}
	return fmt.Sprint(c.protocol, "://", c.host(), ":", c.port)
}

func (c trial) at() string { return netip.AddrPortFrom(c.address, uint16(c.port)).String() }

// dice makes policies and trials from few enough parts that rules often match, and often overlap.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) one(words string) string {
	list := strings.Fields(words)
	return list[d.IntN(len(list))]
}

// list gives an attribute with up to most of the words.
func (d dice) list(attribute, words string, most int) string {
	list := strings.Fields(words)
	d.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return fmt.Sprintf("  %s = [\"%s\"]\n", attribute, strings.Join(list[:1+d.IntN(most)], `", "`))
}

func (d dice) trials() (list []trial) {
	for i, n := range d.Perm(128)[:trialsPerPolicy] {
		network := d.one("10.10.1. 10.10.2. 198.51.100. 203.0.113. 203.0.113. 2001:db8:1:1:: 2001:db8:1:2::")
		c := trial{client: 1 + d.IntN(2), address: netip.MustParseAddr(fmt.Sprint(network, 64+n)), protocol: d.one("dns icmp udp udp tcp tcp tcp tcp tcp tcp")}
		if c.protocol == "dns" || !d.oneIn(3) {
			c.name = strings.Replace(d.one("a.test b.test www.a.test ?.a.test ?.a.test ?.www.a.test ?.b.test ?.b.test ?.c.test ?.corp.test ?.lab.test"), "?", fmt.Sprint("n", i), 1)
		}
		if c.protocol == "tcp" || c.protocol == "udp" {
			c.port = []int{80, 443, 443, 22, 8005}[d.IntN(5)]
		}
		if c.protocol == "tcp" {
			c.speaks = d.one("raw http tls")
			if c.name != "" && (c.port == 80 || c.port == 443) { // explain supposes that the name is stated
				c.speaks = d.one("http tls")
			}
			if d.oneIn(2) {
				c.via = d.one("connect socks get")
			}
			if c.via == "get" {
				c.speaks = "http"
			}
		}
		list = append(list, c)
	}
	return list
}

const (
	someNames    = "a.test b.test www.a.test *.www.a.test *.b.test *.corp.test *.lab.test"
	someNetworks = "10.10.1.0/25 10.10.2.0/24 198.51.100.128/25 203.0.113.0/25 2001:db8:1:1::/64 2001:db8:1:2::100/120"
	wideNetworks = "0.0.0.0/0 ::/0 10.10.0.0/16 203.0.113.0/24 2001:db8:1::/48"
	someSources  = "10.77.1.1 10.77.1.2 fd77::1 fd77::2 10.77.0.0/16 fd77::/64"
)

func (d dice) rule(verdict string, number int) string {
	names, networks := someNames, someNetworks
	if verdict == "allow" {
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
	if verdict == "allow" && strings.Contains(body, "domains") && d.oneIn(3) {
		body += d.list("resolves_to", someNetworks+" "+wideNetworks, 4)
	}
	hasPorts := d.oneIn(2) || verdict != "allow" && strings.Contains(body, "except")
	if hasPorts {
		body += d.list("ports", "80 443 22 8000-8100 1-1024", 3)
	}
	switch {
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

// policy returns a policy's text, and the further flags that go with it.
func (d dice) policy(trials []trial) (text string, flags []string) {
	for i, verdict := range strings.Fields("allow allow allow allow allow allow deny kill deny allow kill")[:8+d.IntN(4)] {
		text += d.rule(verdict, i)
	}
	dryRun := !d.oneIn(3) // each real kill costs a new run
	text += fmt.Sprintf("kill_switch {\n  on_outbound_dns = %t\n  on_unexpected_egress = %t\n  dry_run = %t\n}\n", d.oneIn(2), d.oneIn(3), dryRun)
	if d.oneIn(3) {
		text += "kill_switch \"strict\" {\n  on_unexpected_egress = true\n" + d.list("sources", someSources, 2) + "}\n"
	}
	records := `"spare.lab.test" = ["10.10.3.1"]`
	for _, c := range trials {
		if strings.HasSuffix(c.name, ".lab.test") {
			records += fmt.Sprintf(", %q = [%q]", c.name, c.address)
		}
	}
	text += fmt.Sprintf("dns {\n  zone \"corp.test\" { upstreams = [%q] }\n  zone \"lab.test\" { records = { %s } }\n}\n", zoneServer, records)
	if d.oneIn(5) {
		flags = []string{"--scope=10.10.1.0/24", "--scope=203.0.113.0/24", "--scope=2001:db8:1::/48"}
	}
	return text, flags
}
