package diff

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// generator writes small policies from few words, so that rules collide.
type generator struct {
	*rand.Rand
	// words is this case's share of each vocabulary.
	names, cidrs, paths []string
	taints              bool
}

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 5))}
	g.names = g.some(3, "*", "a.test", "*.a.test", "b.a.test", "*.b.a.test", "z.test", "*.z.test", "localhost", "*.arpa")
	g.cidrs = g.some(3, "0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/30", "10.0.0.2", "192.0.2.0/24", "192.0.2.4/31", "127.0.0.0/8", "126.0.0.0/7", "169.254.0.0/16", "224.0.0.0/4",
		"::/0", "2001:db8::/32", "64:ff9b::/96", "64:ff9b::a00:0/104", "2002:c000:200::/40", "2001::/32", "2001:0:1::3fff:fdf8/125", "fe80::/10")
	g.paths = g.some(3, "/**", "/a", "/a/*", "/a/**", "/*/b", "/r/**", "/a/*/*")
	return g
}

func (g *generator) some(most int, words ...string) []string {
	words = slices.Clone(words)
	g.Shuffle(len(words), func(i, j int) { words[i], words[j] = words[j], words[i] })
	return words[:min(most, len(words))]
}

func (g *generator) list(attribute string, words ...string) string {
	return fmt.Sprintf("%s = [\"%s\"]\n", attribute, strings.Join(g.some(1+g.IntN(2), words...), `", "`))
}

func (g *generator) oneIn(n int, text string) string {
	if g.IntN(n) == 0 {
		return text
	}
	return ""
}

// block may be invalid, and is then drawn again.
func (g *generator) block() string {
	label := fmt.Sprint("r", g.IntN(1000))
	sources := g.list("sources", "10.77.0.0/24", "10.77.0.5", "0.0.0.0/0")
	services := g.oneIn(2, g.list("ports", "53", "80", "443", "22-80", "80-443", "1-65535")) + g.oneIn(4, g.list("protocols", "tcp", "udp", "icmp"))
	kind := []string{"allow", "allow", "allow", "deny", "deny", "kill", "ask"}[g.IntN(7)]
	var body string
	switch n := g.IntN(20); {
	case n < 3:
		kind, body = "kill_switch", g.oneIn(2, "on_outbound_dns = true\n")+g.oneIn(2, "on_unexpected_egress = true\n")+g.oneIn(4, "dry_run = true\n")+g.oneIn(4, sources)
	case n < 4:
		return "dns {\nzone \"" + g.some(1, "z.test", "b.a.test", "10.in-addr.arpa")[0] + "\" { upstreams = [\"10.0.0.53\"] }\n}\n"
	case n < 5:
		kind, body = "inbound", strings.Replace(sources, "sources", "from", 1)+g.oneIn(2, g.list("to", g.cidrs...))+services
	case n < 11:
		body = g.list("cidrs", g.cidrs...) + g.oneIn(4, g.list("except", g.cidrs...)) + services + g.oneIn(6, "direct_dns = true\n") + g.oneIn(5, sources)
	default:
		body = g.list("domains", g.names...) + g.oneIn(4, g.list("except", g.names...)) + services + g.oneIn(4, g.list("resolves_to", g.cidrs...)) + g.oneIn(5, sources) +
			g.oneIn(5, g.list("methods", "GET", "POST")) + g.oneIn(4, g.list("paths", g.paths...)) + g.oneIn(12, "inspect = true\n") +
			g.oneIn(12, "git = { "+g.some(1, "fetch", "push")[0]+" = [\"r\"] }\n")
	}
	return fmt.Sprintf("%s %q {\n%s}\n", kind, label, body)
}
