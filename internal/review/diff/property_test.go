package diff

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go4.org/netipx"

	"postern/internal/lang/urlpath"
	"postern/internal/net/address"
	"postern/rules"
)

var cases = flag.Uint64("cases", 40, "how many pairs of random policies to compare")

// universe is every flow that the generator's words can tell apart, written out by hand.
func universe(yield func(rules.Flow) bool) {
	addresses := strings.Fields(`- 8.8.8.8 10.0.0.1 10.0.0.2 10.9.9.9 192.0.2.5 192.0.2.9 126.0.0.1 127.0.0.1 169.254.0.7 224.0.0.9 192.168.0.1
		2001:db8::1 2600::1 fe80::1 64:ff9b::a00:2 64:ff9b::808:808 64:ff9b::7f00:1 2002:c000:205::1 2001:0:1::3fff:fdfa 2001:0:2::f5ff:fffd`)
	type service struct {
		protocol rules.Protocol
		port     uint16
	}
	services := []service{{0, 0}, {rules.ICMP, 0}, {50, 0}, {rules.UDP, 53}, {rules.UDP, 443}, {rules.UDP, 30}}
	for _, port := range []uint16{0, 22, 53, 80, 81, 443, 444} {
		services = append(services, service{rules.TCP, port})
	}
	var f rules.Flow
	for _, source := range []string{"-", "10.77.0.5", "10.77.0.6", "10.78.0.1"} {
		f.Source, _ = netip.ParseAddr(source)
		for _, name := range []string{"", "q.test", "a.test", "c.a.test", "b.a.test", "d.b.a.test", "z.test", "y.z.test", "localhost", "1.10.in-addr.arpa"} {
			f.Name, _ = rules.ParseName(name)
			for _, text := range addresses {
				f.Address, _ = netip.ParseAddr(text)
				for _, s := range services {
					f.Protocol, f.Port = s.protocol, s.port
					if name == "" && (text == "-" || f.Protocol == 0) {
						continue
					}
					if !yield(f) {
						return
					}
				}
			}
		}
	}
}

func variations(f rules.Flow, withRequests bool) []rules.Flow {
	flows := []rules.Flow{f}
	if !f.Name.IsValid() || f.Protocol == 0 {
		return flows
	}
	if stated := f; f.Address.IsValid() {
		stated.Unpinned = true
		flows = append(flows, stated)
	}
	if withRequests && f.Protocol == rules.TCP && (f.Port == 443 || f.Port == 22) && !f.Address.Is6() {
		for _, f.Method = range []string{"GET", "POST", "OPTIONS"} {
			for _, f.Path = range []string{"/", "/a", "/a/b", "/a/c", "/a/c/d", "/a/c/d/e", "/q/b", "/r/b", "/r/info/refs", "/r/git-receive-pack", "/r.git/git-upload-pack"} {
				flows = append(flows, f)
			}
		}
	}
	return flows
}

// pair is the slow and obvious comparison.
type pair struct {
	policies [2]*rules.Policy
	own      []netip.Addr
	changes  []region
}

func (p *pair) decide(f rules.Flow, inbound bool) (s step) {
	inner, _ := address.Embedded(f.Address)
	f.Own = slices.Contains(p.own, f.Address) || slices.Contains(p.own, inner)
	for i, policy := range p.policies {
		switch {
		case inbound:
			s[i] = policy.DecideInbound(f)
		case f.Protocol == 0:
			s[i] = policy.DecideLookup(f)
		default:
			s[i] = withTaints(policy, f, policy.Decide(f))
		}
		if f.Method != "" {
			s[i].Inspect = 0
		}
	}
	return s
}

// region is a change read back from its words.
type region struct {
	Change
	addresses, embedding, sources, exceptSources []netipx.IPRange
}

func ranges(l List) (all []netipx.IPRange) {
	for _, text := range l.Entries {
		r, err := netipx.ParseIPRange(text)
		if err != nil {
			r = netipx.RangeOfPrefix(prefixesOf([]string{text})[0])
		}
		all = append(all, r)
	}
	return all
}

func within(all []netipx.IPRange, a netip.Addr) bool {
	return slices.ContainsFunc(all, func(r netipx.IPRange) bool { return r.Contains(a) })
}

func narrowest(patterns List, name string) int {
	best := -1
	for _, p := range patterns.Entries {
		if p == name {
			return 1000
		} else if coversName(p, name) {
			best = max(best, len(p))
		}
	}
	return best
}

func (r *region) hasService(f rules.Flow) bool {
	want := map[rules.Protocol]string{0: "lookup", rules.TCP: "tcp", rules.UDP: "udp", rules.ICMP: "icmp", 50: "other", gre: "other"}[f.Protocol]
	return slices.ContainsFunc(r.Services.Entries, func(text string) bool {
		protocol, ports, limited := strings.Cut(text, "/")
		first, last, isRange := strings.Cut(ports, "-")
		low, _ := strconv.Atoi(first)
		high, _ := strconv.Atoi(last)
		return protocol == want && (!limited || int(f.Port) == low || isRange && low <= int(f.Port) && int(f.Port) <= high)
	})
}

func (r *region) hasRequest(f rules.Flow) bool {
	fits := func(text string) bool {
		glob, _ := urlpath.ParseGlob(text)
		return glob.Match(f.Path)
	}
	return r.Requests == nil || f.Method == "" || slices.ContainsFunc(r.Requests, func(q Requests) bool {
		return (q.Methods == nil || slices.Contains(q.Methods, f.Method)) && !slices.Contains(q.ExceptMethods, f.Method) &&
			slices.ContainsFunc(q.Paths, fits) && !slices.ContainsFunc(q.ExceptPaths, fits)
	})
}

func (r *region) hasSource(a netip.Addr) bool {
	return (r.sources == nil || within(r.sources, a)) && !within(r.exceptSources, a)
}

func (r *region) holds(f rules.Flow) bool {
	inner, _ := address.Embedded(f.Address)
	return r.hasSource(f.Source) && r.hasService(f) && (!r.Stated || f.Unpinned) &&
		(r.Names.Entries == nil || f.Name.IsValid() && narrowest(r.Names, f.Name.String()) > narrowest(r.ExceptNames, f.Name.String())) &&
		(r.addresses == nil || !f.Address.IsValid() || within(r.addresses, f.Address) && (r.embedding == nil || !inner.IsValid() || within(r.embedding, inner))) &&
		r.hasRequest(f)
}

// covered says whether a change is shown, or is one of the side effects that the manual lists.
func (p *pair) covered(f rules.Flow, inbound bool) bool {
	s := p.decide(f, inbound)
	kind := s.kind()
	for i := range p.changes {
		r := &p.changes[i]
		if r.Inbound == inbound && r.Kind == kind && r.holds(f) {
			return true
		}
		// An answer follows the flows to its address.
		if inner, _ := address.Embedded(f.Address); f.Protocol == 0 && !r.Inbound && r.Names.Entries == nil && r.Widens == kind.Widens() &&
			r.hasSource(f.Source) && (within(r.addresses, f.Address) || within(r.addresses, inner)) {
			return true
		}
	}
	var causes []rules.Flow
	cause := func(applies bool, change func(*rules.Flow)) {
		if c := f; applies && !inbound {
			change(&c)
			causes = append(causes, c)
		}
	}
	inner, _ := address.Embedded(f.Address)
	cause(inner.IsValid(), func(c *rules.Flow) { c.Address = inner })
	cause(f.Unpinned, func(c *rules.Flow) { c.Unpinned = false })
	cause(f.Protocol == rules.UDP && f.Port == 443, func(c *rules.Flow) { c.Protocol = rules.TCP })
	cause(f.Protocol != 0 && !f.Address.IsValid(), func(c *rules.Flow) { *c = rules.Flow{Source: f.Source, Name: f.Name} })
	cause(f.Protocol != 0 && f.Name.IsValid() && f.Address.IsValid(), func(c *rules.Flow) {
		*c = rules.Flow{Source: f.Source, Address: f.Address, Protocol: f.Protocol, Port: f.Port}
	})
	return slices.ContainsFunc(causes, func(c rules.Flow) bool { return s.follows(p.decide(c, false).kind()) && p.covered(c, false) })
}

func (p *pair) check(t *testing.T, withRequests bool) (kinds map[Kind]int) {
	report := compare(t, p.policies[0], p.policies[1], p.own...)
	for _, c := range report.Changes(0) {
		r := region{c, ranges(c.Addresses), ranges(c.Embedding), ranges(c.Sources), ranges(c.ExceptSources)}
		if s := p.decide(c.Example.Flow, c.Inbound); c.Kind == 0 || s.kind() != c.Kind || s[1].Rule != c.After.Rule || !r.holds(c.Example.Flow) {
			t.Fatalf("the example is not a change in its region: %+v\n%+v", s, c)
		}
		p.changes = append(p.changes, r)
	}
	for base := range universe {
		if !base.Name.IsValid() && p.decide(base, true).kind() != 0 && !p.covered(base, true) {
			t.Fatalf("not shown: inbound %s", ExampleOf(base))
		}
		if lookup := p.decide(rules.Flow{Source: base.Source, Name: base.Name}, false); base.Protocol == 0 && base.Address.IsValid() &&
			(!OutcomeOf(lookup[0]).Grants() || !OutcomeOf(lookup[1]).Grants()) {
			continue // only a lookup that is sent has an answer
		}
		for _, f := range variations(base, withRequests) {
			s := p.decide(f, false)
			if s.kind() != 0 && !p.covered(f, false) || s.kind().Widens() && !report.Widens() {
				t.Fatalf("not shown: %s, stated %t: %+v", ExampleOf(f), f.Unpinned, s)
			}
			// A line by address alone claims every flow in it.
			for i := range p.changes {
				if r := &p.changes[i]; !f.Name.IsValid() && !f.Address.Is6() && !r.Inbound && r.Names.Entries == nil && r.holds(f) && r.Kind != s.kind() {
					t.Fatalf("%s is shown, but is not %s: %+v", ExampleOf(f), r.Kind, r.Change)
				}
			}
		}
	}
	return report.Counts()
}

func TestDiffAgreesWithEnumeration(t *testing.T) {
	if testing.Short() {
		t.Skip("it enumerates every flow of each case")
	}
	folder, seen := t.TempDir(), map[Kind]int{}
	for seed := range *cases {
		g := newGenerator(seed)
		grow := func(blocks []string, n int) []string {
			for want := len(blocks) + n; len(blocks) < want; {
				longer := append(slices.Clip(blocks), g.block())
				if _, err := tryLoad(t, folder, strings.Join(longer, "")); err == nil {
					blocks = longer
				}
			}
			return blocks
		}
		shared := grow(nil, g.IntN(5))
		texts := [2]string{strings.Join(grow(shared, g.IntN(3)), ""), strings.Join(grow(shared, g.IntN(3)), "")}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Logf("old:\n%s\nnew:\n%s", texts[0], texts[1])
			p := pair{policies: [2]*rules.Policy{load(t, texts[0]), load(t, texts[1])}}
			if seed%4 == 0 {
				p.own = []netip.Addr{netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("192.0.2.9")}
			}
			both := texts[0] + texts[1]
			for kind := range p.check(t, strings.Contains(both, "methods") || strings.Contains(both, "paths") || strings.Contains(both, "git")) {
				seen[kind]++
			}
		})
	}
	if len(seen) < 6 && !t.Failed() {
		t.Errorf("the cases cover only %v", seen)
	}
}

func TestLandmarksAreWhereAddressesChange(t *testing.T) {
	s := newDestinationSpace(marks[netip.Prefix]{}, nil, &budget{left: maxSteps})
	same := func(a netip.Addr) {
		inner, _ := address.Embedded(a)
		if !slices.ContainsFunc(s.atoms, func(atom addressAtom) bool {
			return atom.Contains(a) && inner.IsValid() == (atom.inner >= 0) && address.Classify(a, false).Public == address.Classify(atom.sample, false).Public &&
				(inner.IsValid() || address.Classify(a, false) == address.Classify(atom.sample, false))
		}) {
			t.Fatalf("%s is unlike the sample of its range: add a landmark", a)
		}
	}
	for n := range 1 << 16 {
		same(netip.AddrFrom4([4]byte{byte(n >> 8), byte(n), 0, 1}))
		same(netip.AddrFrom16([16]byte{byte(n >> 8), byte(n), 15: 1}))
	}
}
