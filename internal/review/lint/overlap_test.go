package lint

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"postern/rules"
)

type sketch struct {
	verdict, attribute, rest string
	entries                  []string
}

func randomRule(random *rand.Rand) sketch {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	s := sketch{verdict: pick("allow", "allow", "allow", "allow", "ask", "deny", "deny", "kill"), attribute: pick("domains", "domains", "cidrs")}
	pool := []string{"*", "a.test", "*.a.test", "b.a.test", "*.b.a.test"}
	if s.attribute == "cidrs" {
		pool = []string{"0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/24", "10.0.0.5", "127.0.0.0/8", "127.0.0.1", "::/0"}
	}
	for range 1 + random.IntN(3) {
		s.entries = append(s.entries, pick(pool...))
	}
	add := func(options ...string) {
		if random.IntN(4) == 0 {
			s.rest += pick(options...) + "\n"
		}
	}
	add(fmt.Sprintf("except = [%q]", pick(pool[1:]...)))
	add(`sources = ["10.7.0.0/16"]`, `sources = ["10.7.0.1"]`)
	add(`ports = [443]`, `ports = [22, 53]`, `ports = ["1-100", "101-500"]`)
	switch {
	case s.attribute == "domains" && s.verdict != "ask":
		add(`methods = ["GET"]`, `paths = ["/a/*"]`, `paths = ["/a/**"]`, "methods = [\"GET\"]\npaths = [\"/a/*\"]")
	case s.verdict == "allow" && !strings.Contains(s.rest, "[443]"):
		add(`direct_dns = true`, `protocols = ["udp"]`)
	default:
		add(`protocols = ["udp"]`, `protocols = ["tcp", "icmp"]`)
	}
	if s.attribute == "domains" && s.verdict == "allow" {
		add(`resolves_to = ["0.0.0.0/0"]`, `resolves_to = ["10.0.0.0/24"]`, `resolves_to = ["127.0.0.0/8"]`)
	}
	return s
}

// compile leaves out the entries that drop picks, and the rules that then have none.
func compile(t *testing.T, sketches []sketch, drop func(rule, entry int) bool) (*rules.Policy, string) {
	source := "kill_switch { on_outbound_dns = true }\n"
	var toolRules []string
	for i, s := range sketches {
		var entries []string
		for j, entry := range s.entries {
			if !drop(i, j) {
				entries = append(entries, fmt.Sprintf("%q", entry))
			}
		}
		if entries == nil {
			continue
		}
		source += fmt.Sprintf("%s \"%d\" {\n%s = [%s]\n%s}\n", s.verdict, i, s.attribute, strings.Join(entries, ", "), s.rest)
		if s.verdict == "allow" && i%3 == 0 {
			toolRules = append(toolRules, fmt.Sprintf(`"%d"`, i))
		}
	}
	if toolRules != nil {
		source += fmt.Sprintf("tool \"t\" {\ncommand = [\"true\"]\nrules = [%s]\n}\n", strings.Join(toolRules, ", "))
	}
	policy, err := rules.Load(rules.Input{Paths: []string{write(t, source)}})
	if err != nil {
		t.Fatal(err)
	}
	return policy, source
}

func everyFlow() (flows []rules.Flow) {
	for _, source := range []string{"", "10.7.0.1", "10.7.0.2"} {
		for _, name := range []string{"", "z.test", "a.test", "z.a.test", "b.a.test", "z.b.a.test"} {
			for _, a := range []string{"", "192.0.2.1", "10.1.0.1", "10.0.0.1", "10.0.0.5", "127.0.0.1", "127.0.0.2", "64:ff9b::a00:5"} {
				for _, f := range []rules.Flow{
					{Protocol: rules.ICMP}, {Protocol: 47}, {Protocol: rules.UDP, Port: 53}, {Protocol: rules.UDP, Port: 443},
					{Protocol: rules.TCP, Port: 22}, {Protocol: rules.TCP, Port: 80}, {Protocol: rules.TCP, Port: 443}, {Protocol: rules.TCP, Port: 999},
					{Protocol: rules.TCP, Port: 443, Method: "GET", Path: "/a/b"}, {Protocol: rules.TCP, Port: 443, Method: "GET", Path: "/a/b/c"},
					{Protocol: rules.TCP, Port: 443, Method: "PUT", Path: "/a/b"}, {Protocol: rules.TCP, Port: 443, Method: "GET", Path: "/"},
				} {
					f.Source, _ = netip.ParseAddr(source)
					f.Address, _ = netip.ParseAddr(a)
					f.Name, _ = rules.ParseName(name)
					flows = append(flows, f)
				}
			}
		}
	}
	return flows
}

func TestWhatHasNoEffectCanBeRemoved(t *testing.T) {
	if testing.Short() {
		t.Skip("it enumerates every flow of each case")
	}
	random, flows := rand.New(rand.NewPCG(5, 5)), everyFlow()
	removed := map[ID]int{}
	for range 200 {
		sketches := make([]sketch, 2+random.IntN(5))
		for i := range sketches {
			sketches[i] = randomRule(random)
		}
		before, source := compile(t, sketches, func(int, int) bool { return false })
		l := newLinter(before)
		l.checkOverlaps()
		for _, flaw := range []ID{redundant, shadowed} {
			after, rest := compile(t, sketches, func(rule, entry int) bool {
				marked := l.rules[rule].entries[entry].flaw == flaw
				if marked {
					removed[flaw]++
				}
				return marked
			})
			if rest == source {
				continue
			}
			for _, pair := range [][2]*rules.Policy{{before, after}, {before.ForTool("t", nil), after.ForTool("t", nil)}} {
				if i := slices.IndexFunc(flows, func(f rules.Flow) bool { return differ(pair, f, flaw) }); i >= 0 {
					t.Fatalf("%+v changes when what is %s is removed from\n%s\nto leave\n%s", flows[i], flaw, source, rest)
				}
			}
		}
	}
	if removed[redundant] < 150 || removed[shadowed] < 50 {
		t.Errorf("too few findings to tell: %v", removed)
	}
}

// differ leaves lookups out for shadowed entries, of which check says only that they decide no flow.
func differ(pair [2]*rules.Policy, f rules.Flow, flaw ID) bool {
	was, is := pair[0].Decide(f), pair[1].Decide(f)
	if flaw == shadowed {
		return f.Address.IsValid() && was.Verdict != is.Verdict
	}
	return was.Verdict != is.Verdict || was.Inspect != is.Inspect || pair[0].DecideLookup(f).Verdict != pair[1].DecideLookup(f).Verdict ||
		pair[0].ListsSource(f.Source) != pair[1].ListsSource(f.Source)
}
