package convert

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"postern/internal/net/address"
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

var (
	everywhere = setOf(prefixes("0.0.0.0/0", "::/0"))
	// guarded ranges open only to a CIDR that lies inside them.
	guarded = append(prefixes("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "fe80::/10", "ff00::/8"), address.Metadata...)
	// embedding holds the IPv6 ranges that postern judges by the IPv4 address inside, which no list of CIDRs can do.
	embedding = setOf(prefixes("::/64", "64:ff9b::/96", "2001::/32", "2002::/16"))
)

// guardedIn lists the ranges that a CIDR holds but is too wide to open.
func guardedIn(cidr netip.Prefix) (list []netip.Prefix) {
	for _, g := range guarded {
		if cidr.Bits() < g.Bits() && cidr.Overlaps(g) {
			list = append(list, g)
		}
	}
	return list
}

func setOf(list []netip.Prefix) *netipx.IPSet {
	var b netipx.IPSetBuilder
	for _, prefix := range list {
		b.AddPrefix(prefix)
	}
	set, _ := b.IPSet() // fails only for an invalid prefix
	return set
}

func without(a, b *netipx.IPSet) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	builder.AddSet(a)
	builder.RemoveSet(b)
	set, _ := builder.IPSet() // sets hold nothing invalid
	return set
}

func intersect(a, b *netipx.IPSet) *netipx.IPSet { return without(a, without(a, b)) }

func isEmpty(set *netipx.IPSet) bool { return set.Equal(new(netipx.IPSet)) }

// overlap takes one pass over both sets, where IPSet.Overlaps compares every pair of ranges.
func overlap(a, b *netipx.IPSet) bool {
	for x, y := a.Ranges(), b.Ranges(); len(x) > 0 && len(y) > 0; {
		switch {
		case x[0].To().Less(y[0].From()):
			x = x[1:]
		case y[0].To().Less(x[0].From()):
			y = y[1:]
		default:
			return true
		}
	}
	return false
}

// inside returns those of some sorted, disjoint prefixes that begin within a CIDR.
func inside(sorted []netip.Prefix, cidr netip.Prefix) []netip.Prefix {
	first, _ := slices.BinarySearchFunc(sorted, cidr.Addr(), func(p netip.Prefix, a netip.Addr) int { return p.Addr().Compare(a) })
	end := first
	for end < len(sorted) && cidr.Contains(sorted[end].Addr()) {
		end++
	}
	return sorted[first:end]
}
