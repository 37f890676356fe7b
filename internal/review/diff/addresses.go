package diff

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sort"
	"strings"

	"go4.org/netipx"

	"postern/internal/net/address"
)

// specialRanges are the ranges at whose edges the address package changes its mind.
const specialRanges = `0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 224.0.0.0/4 255.255.255.255/32
	::/128 ::1/128 ::/96 ::ffff:0:0:0/96 64:ff9b::/96 64:ff9b:1::/48 2001::/32 2002::/16 fc00::/7 fe80::/10 fec0::/10 ff00::/8`

// addressSpace divides all addresses. An atom is a range or, where the range
// embeds IPv4, those of its addresses that embed one class.
type addressSpace struct {
	partition
	atoms []addressAtom
	// ipv4 is how many of the atoms, the first ones, are IPv4.
	ipv4 int
	own  []netip.Addr
}

type addressAtom struct {
	netipx.IPRange
	sample netip.Addr
	class  int
	// inner is the class that it embeds, or -1.
	inner int
}

// sweep visits, in order, the ranges that no listed CIDR divides.
func sweep(listed marks[netip.Prefix], b *budget, visit func(r netipx.IPRange, covering []mark)) {
	// No flow has an IPv4-mapped address: it is judged as IPv4.
	for _, p := range parsePrefixes("0.0.0.0/0 ::/0 ::ffff:0:0/96") {
		listed[p] = slices.Clip(listed[p])
	}
	rest := slices.SortedFunc(maps.Keys(listed), byPrefix)
	var descend func(covering []mark)
	descend = func(covering []mark) {
		p := rest[0]
		rest, covering = rest[1:], append(covering, listed[p]...)
		emit := func(from, to netip.Addr) {
			if from.IsValid() && !to.Less(from) && !from.Is4In6() && b.spend(len(covering)) {
				visit(netipx.IPRangeFrom(from, to), covering)
			}
		}
		next := p.Addr()
		for len(rest) > 0 && p.Contains(rest[0].Addr()) {
			emit(next, rest[0].Addr().Prev())
			next = netipx.PrefixLastIP(rest[0]).Next()
			descend(covering)
		}
		emit(next, netipx.PrefixLastIP(p))
	}
	for len(rest) > 0 {
		descend(nil)
	}
}

func byPrefix(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) }

func parsePrefixes(text string) (prefixes []netip.Prefix) {
	for word := range strings.FieldsSeq(text) {
		prefixes = append(prefixes, netip.MustParsePrefix(word))
	}
	return prefixes
}

// sampleAddress avoids the first of a range, which is often no host's.
func sampleAddress(r netipx.IPRange) netip.Addr {
	if r.From() == r.To() {
		return r.From()
	}
	return r.From().Next()
}

// newPlainSpace is for addresses that only lists tell apart: sources, and a segment's hosts.
func newPlainSpace(listed marks[netip.Prefix], b *budget) *addressSpace {
	s := &addressSpace{atoms: make([]addressAtom, 0, 2*len(listed))}
	sweep(listed, b, func(r netipx.IPRange, covering []mark) {
		s.put(addressAtom{IPRange: r, sample: sampleAddress(r), inner: -1}, 0, factsOf(covering, 0))
	})
	return s
}

func (s *addressSpace) put(a addressAtom, nature int, facts []fact) {
	a.class = s.add(len(s.atoms), nature, facts)
	s.atoms = append(s.atoms, a)
	if a.sample.Is4() {
		s.ipv4++
	}
}

func newDestinationSpace(listed marks[netip.Prefix], own []netip.Addr, b *budget) *addressSpace {
	edges := append(parsePrefixes(specialRanges), address.Metadata...)
	for _, a := range own {
		edges = append(edges, netip.PrefixFrom(a, a.BitLen()))
	}
	for _, p := range edges {
		listed[p] = slices.Clip(listed[p])
	}
	s := &addressSpace{own: own, atoms: make([]addressAtom, 0, 2*len(listed))}
	sweep(listed, b, func(r netipx.IPRange, covering []mark) {
		if inner, _ := address.Embedded(r.From()); !inner.IsValid() {
			s.putDestination(addressAtom{IPRange: r, sample: sampleAddress(r), inner: -1}, covering)
			return
		}
		seen := map[int]bool{}
		for _, stretch := range stretches(r) {
			inside := innerRange(stretch)
			i := sort.Search(s.ipv4, func(i int) bool { return !s.atoms[i].To().Less(inside.From()) })
			for ; i < s.ipv4 && !inside.To().Less(s.atoms[i].From()) && b.spend(1); i++ {
				if a := s.atoms[i]; !seen[a.class] && b.spend(len(covering)) {
					seen[a.class] = true
					inner := slices.MaxFunc([]netip.Addr{a.From(), inside.From()}, netip.Addr.Compare)
					s.putDestination(addressAtom{IPRange: r, sample: embed(stretch.From(), inner), inner: a.class}, covering)
				}
			}
		}
	})
	return s
}

func (s *addressSpace) isOwn(a netip.Addr) bool {
	if len(s.own) == 0 {
		return false
	}
	inner, _ := address.Embedded(a)
	return slices.Contains(s.own, a) || slices.Contains(s.own, inner)
}

func (s *addressSpace) putDestination(a addressAtom, covering []mark) {
	class := address.Classify(a.sample, s.isOwn(a.sample))
	facts, nature := factsOf(covering, class.MinBits), 0
	for bit, set := range []bool{!class.Public, address.IsGroup(a.sample) || a.sample.IsLinkLocalUnicast(), a.inner >= 0} {
		if set {
			nature |= 1 << bit
		}
	}
	if a.sample.Is4() { // its guard goes with it into IPv6
		nature |= class.MinBits << 3
	}
	if a.inner >= 0 {
		nature |= s.classes[a.inner].nature << 9
		for _, f := range s.classes[a.inner].facts {
			facts = append(facts, f|embedded)
		}
	}
	s.put(a, nature, facts)
}

// describe lists a set as ranges. If it holds only some of the addresses in them
// that embed IPv4, embedding says which.
func (s *addressSpace) describe(set span) (ranges, embedding []string) {
	var outer, inner netipx.IPSetBuilder
	atoms, partial, added := set.atoms(), false, map[int]bool{}
	for i, atom := range atoms {
		a := s.atoms[atom]
		outer.AddRange(a.IPRange)
		if a.inner < 0 {
			continue
		}
		for _, step := range []int{-1, 1} {
			sibling := atom+step < len(s.atoms) && s.atoms[atom+step].IPRange == a.IPRange
			partial = partial || sibling && (i+step < 0 || i+step == len(atoms) || atoms[i+step] != atom+step)
		}
		if !added[a.inner] {
			added[a.inner] = true
			for _, held := range s.classes[a.inner].atoms {
				if held < s.ipv4 {
					inner.AddRange(s.atoms[held].IPRange)
				}
			}
		}
	}
	if partial {
		embedding = spellRanges(&inner)
	}
	return spellRanges(&outer), embedding
}

func spellRanges(builder *netipx.IPSetBuilder) (words []string) {
	mapped := netipx.RangeOfPrefix(netip.MustParsePrefix("::ffff:0:0/96"))
	set, _ := builder.IPSet()
	if set.Contains(mapped.From().Prev()) && set.Contains(mapped.To().Next()) {
		builder.AddRange(mapped)
		set, _ = builder.IPSet()
	}
	for _, r := range set.Ranges() {
		switch p, whole := r.Prefix(); {
		case r.From() == r.To():
			words = append(words, r.From().String())
		case whole:
			words = append(words, p.String())
		default:
			words = append(words, r.String())
		}
	}
	return words
}
