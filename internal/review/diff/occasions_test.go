package diff

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"postern/internal/lang/outline"
	"postern/rules"
)

// conditional writes a policy whose rules hold on some occasions. Each machine may change its name and its groups.
func (g *generator) conditional(rest []string) string {
	var text string
	for n, name := range g.some(3, "x", "y", "z") {
		text += fmt.Sprintf("client %q {\nmac = \"02:00:00:00:00:0%d\"\n%s}\n", name, n, g.list("groups", "g", "g", "h"))
	}
	return text + strings.Join(rest, "")
}

func (g *generator) conditionalRule() string {
	kind := []string{"allow", "allow", "allow", "ask", "deny", "kill"}[g.IntN(6)]
	body := g.list("domains", "*", "a.test", "*.a.test", "z.test")
	if g.IntN(3) == 0 {
		body = g.list("cidrs", "10.0.0.0/8", "192.0.2.0/24", "10.0.0.2")
	}
	body += g.oneIn(3, g.list("ports", "22", "443")) + g.oneIn(2, g.list("clients", "x", "y", "g"))
	if kind == "allow" || kind == "ask" {
		body += g.oneIn(2, fmt.Sprintf("expires = \"%d-01-01\"\n", []int{2020, 2100, 2200}[g.IntN(3)]))
	}
	if g.taints && (kind == "allow" || kind == "ask") {
		body += g.oneIn(2, g.list("unless_tainted", "p", "q", "r")) + g.oneIn(2, g.list("taints", "p", "q", "r"))
		if strings.HasPrefix(body, "domains") {
			body += g.oneIn(2, g.list("resolves_to", "10.0.0.0/8", "10.0.0.2"))
		}
		if _, err := rules.Load(rules.Input{Texts: map[string][]byte{"t": []byte("allow \"a\" {\n" + regexp.MustCompile(`clients.*`).ReplaceAllString(body, "") + "}")}}); err != nil {
			return g.conditionalRule() // it shuts itself
		}
	} else if g.taints {
		body += g.oneIn(2, g.list("if_tainted", "p", "q", "r"))
	}
	return fmt.Sprintf("%s \"r%d\" {\n%s}\n", kind, g.IntN(1e6), body)
}

// real is one occasion, as a gateway would meet it.
type realOccasion struct {
	mac    byte
	at     time.Time
	taints outline.Taints
}

func (o realOccasion) of(p *rules.Policy) *rules.Policy {
	return p.For(p.Client(p.ClientName([6]byte{2, 5: o.mac}))).At(o.at).Tainted(o.taints)
}

// isLike reports whether a set of taints shuts and arms the same rules as the occasion's.
func (o realOccasion) isLike(set []string, whole [2]*rules.Policy) bool {
	other := outline.TaintsOf(set...)
	return !slices.ContainsFunc(slices.Concat(whole[0].Outline().Rules, whole[1].Outline().Rules), func(r outline.Rule) bool {
		return r.Unless.Meets(other) != r.Unless.Meets(o.taints) || r.If.Meets(other) != r.If.Meets(o.taints)
	})
}

func (o realOccasion) isIn(c Change, whole [2]*rules.Policy) bool {
	name := whole[1].ClientName([6]byte{2, 5: o.mac})
	if c.Tainted != nil && !slices.ContainsFunc(c.Tainted, func(set []string) bool { return o.isLike(set, whole) }) {
		return false
	}
	return (c.Clients.Entries == nil || slices.Contains(c.Clients.Entries, name)) && !slices.Contains(c.ExceptClients.Entries, name) &&
		(c.Periods == nil || slices.ContainsFunc(c.Periods, func(p Period) bool { return !o.at.Before(p.From) && (p.Until.IsZero() || o.at.Before(p.Until)) }))
}

func realOccasions(tainted bool) (all []realOccasion) {
	if tainted {
		for _, set := range []outline.Taints{"", "p", "q", "r", "p,q", "p,r", "q,r", "p,q,r"} {
			all = append(all, realOccasion{0, time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC), set}, realOccasion{1, time.Date(2150, 1, 1, 0, 0, 0, 0, time.UTC), set})
		}
		return all
	}
	for mac := range byte(4) {
		for _, year := range []int{2090, 2150, 2250} {
			all = append(all, realOccasion{mac, time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), ""})
		}
	}
	return all
}

func TestDiffIsExactOnEveryOccasion(t *testing.T) {
	folder, changed := t.TempDir(), 0
	for seed := range 9 * *cases {
		g := newGenerator(seed)
		g.taints = seed >= 3**cases
		shared := []string{g.conditionalRule(), g.conditionalRule(), g.oneIn(3, "kill_switch {\non_unexpected_egress = true\nclients = [\"x\"]\n}\n")}
		var whole [2]*rules.Policy
		var texts [2]string
		for i := range whole {
			for whole[i] == nil {
				texts[i] = g.conditional(append(slices.Clip(shared), g.oneIn(2, g.conditionalRule())))
				whole[i], _ = tryLoad(t, folder, texts[i]) // it may name a group that nobody is in
			}
		}
		changes := compare(t, whole[0], whole[1]).Changes(0)
		for _, o := range realOccasions(g.taints) {
			p := pair{policies: [2]*rules.Policy{o.of(whole[0]), o.of(whole[1])}}
			for _, c := range changes {
				if !o.isIn(c, whole) {
					continue
				}
				p.changes = append(p.changes, region{Change: c, addresses: ranges(c.Addresses), embedding: ranges(c.Embedding)})
				if got := p.decide(c.Example.Flow, false).kind(); got != c.Kind {
					t.Fatalf("seed %d, on %v: %s is shown as %s, but is %q\n%s\n%s", seed, o, c.Example, c.Kind, got, texts[0], texts[1])
				}
			}
			for _, f := range fewFlows() {
				if p.decide(f, false).kind() == 0 {
					continue
				}
				if changed++; !p.covered(f, false) {
					t.Fatalf("seed %d, on %v: %s is not shown\n%s\n%s", seed, o, ExampleOf(f), texts[0], texts[1])
				}
			}
		}
	}
	if changed < 1000 {
		t.Errorf("only %d flows changed", changed)
	}
}

func fewFlows() (flows []rules.Flow) {
	for _, text := range []string{"", "a.test", "b.a.test", "z.test", "q.test"} {
		name, _ := rules.ParseName(text)
		for _, at := range []string{"8.8.8.8", "10.0.0.2", "10.0.0.3", "192.0.2.1"} {
			for _, port := range []uint16{22, 80, 443} {
				flows = append(flows, rules.Flow{Name: name, Address: netip.MustParseAddr(at), Port: port, Protocol: rules.TCP})
			}
		}
		if name.IsValid() {
			flows = append(flows, rules.Flow{Name: name})
		}
	}
	return flows
}
