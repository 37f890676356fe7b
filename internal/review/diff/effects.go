package diff

import (
	"net/netip"
	"slices"

	"postern/internal/lang/outline"
)

// trait is what a rule does to a flow that it matches.
type trait struct {
	verdict                 string
	directDNS, inspect, git bool
	// resolvesTo numbers a set of CIDRs, and requests a list of requests. Zero is none.
	resolvesTo, requests int
	// condition says on which occasions it holds.
	condition string
	// overTCP marks the trait of a TCP rule where it bears on QUIC.
	overTCP bool
}

// effect is a rule less its name and its destinations. Thousands of rules may share one.
type effect struct {
	trait
	number  int
	named   bool
	sources int
	// audience holds the classes of machines that it is for, or is nil for all.
	audience []int
	services []interval
	// differs says that the two policies give it different destinations.
	differs bool
}

// numbering gives each distinct key a number, from 0.
type numbering[K comparable] struct {
	keys    []K
	numbers map[K]int
}

func (n *numbering[K]) of(key K) (number int, isNew bool) {
	if n.numbers == nil {
		n.numbers = map[K]int{}
	}
	number, found := n.numbers[key]
	if !found {
		number = len(n.keys)
		n.numbers[key], n.keys = number, append(n.keys, key)
	}
	return number, !found
}

// groupBy keeps the order in which the keys first appear.
func groupBy[T int | hit | machine, K comparable](items []T, key func(T) K) (groups [][]T) {
	var known numbering[K]
	for _, item := range items {
		n, isNew := known.of(key(item))
		if isNew {
			groups = append(groups, nil)
		}
		groups[n] = append(groups[n], item)
	}
	return groups
}

// prefixSets numbers lists of CIDRs from 1, and marks what each covers.
type prefixSets struct {
	known  numbering[string]
	listed marks[netip.Prefix]
}

func (s *prefixSets) number(prefixes []netip.Prefix, guarded bool) int {
	if prefixes == nil {
		return 0
	}
	prefixes = slices.Compact(slices.SortedFunc(slices.Values(prefixes), byPrefix))
	var key []byte
	if guarded {
		key = append(key, '!')
	}
	for _, p := range prefixes {
		key = append(p.AppendTo(key), ' ')
	}
	n, isNew := s.known.of(string(key))
	if isNew {
		for _, p := range prefixes {
			s.listed.add(p, mark{fact: newFact(n+1, inSet), guarded: guarded, bits: p.Bits()})
		}
	}
	return n + 1
}

// catalogue is the rules of both policies, taken apart.
type catalogue struct {
	effects               []*effect
	known                 numbering[effectKey]
	names                 marks[outline.Pattern]
	destinations, sources prefixSets
	requests              requestLists
	occasions             *occasions
	owners                int
}

type effectKey struct {
	trait
	named    bool
	sources  int
	services string
}

func newCatalogue(o *occasions) *catalogue {
	return &catalogue{
		occasions:    o,
		names:        marks[outline.Pattern]{},
		destinations: prefixSets{listed: marks[netip.Prefix]{}},
		sources:      prefixSets{listed: marks[netip.Prefix]{}},
	}
}

func (c *catalogue) add(side int, r *outline.Rule) {
	if r.Gives != "" && r.ResolvesTo != nil { // it taints whatever leads there, under any name or none
		there := *r
		there.Verdict, there.Domains, there.ExceptDomains, there.CIDRs, there.ResolvesTo = "taint", nil, nil, r.ResolvesTo, nil
		c.add(side, &there)
	}
	admits := outline.Grants(r.Verdict)
	e := &effect{
		trait: trait{
			verdict: r.Verdict, directDNS: r.DirectDNS, inspect: r.Inspect, git: r.Git, condition: c.occasions.condition(side, r),
			resolvesTo: c.destinations.number(r.ResolvesTo, true), requests: c.requests.number(r.Requests),
		},
		named: r.Domains != nil, sources: c.sources.number(r.Sources, false), audience: c.occasions.audience(side, r), services: servicesOf(r, admits),
	}
	var ends []int
	for _, i := range e.services {
		ends = append(ends, i.low, i.high)
	}
	var isNew bool
	e.number, isNew = c.known.of(effectKey{e.trait, e.named, e.sources, spell(ends)})
	if isNew {
		c.effects = append(c.effects, e)
	}

	entry := mark{fact: newFact(e.number, fact(side))}
	if r.ExceptDomains != nil || r.ExceptCIDRs != nil {
		c.owners++
		entry.owner = c.owners
	}
	for _, p := range r.Domains {
		c.names.add(p, entry)
	}
	for _, p := range r.ExceptDomains {
		c.names.add(p, mark{owner: entry.owner, except: true})
	}
	cidrs := r.CIDRs
	if cidrs == nil && !e.named { // an inbound block with no to
		cidrs = parsePrefixes("0.0.0.0/0 ::/0")
	}
	for _, p := range cidrs {
		entry.guarded, entry.bits = admits, p.Bits()
		c.destinations.listed.add(p, entry)
	}
	for _, p := range r.ExceptCIDRs {
		c.destinations.listed.add(p, mark{owner: entry.owner, except: true})
	}
}

func servicesOf(r *outline.Rule, admits bool) (atoms []interval) {
	for n, covered := range []bool{r.TCP, r.UDP} {
		for _, p := range r.Ports {
			if covered {
				atoms = append(atoms, interval{n*ports + int(p.Low), n*ports + int(p.High)})
			}
		}
	}
	for n, covered := range []bool{r.ICMP, r.Total, r.Total || admits} {
		if covered {
			atoms = append(atoms, interval{icmpAtom + n, icmpAtom + n})
		}
	}
	return atoms
}

func (e *effect) bearsOnLookups() bool {
	return len(e.services) > 0 && e.services[len(e.services)-1].high == dnsAtom
}
