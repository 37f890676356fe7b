package rules

import (
	"maps"
	"net/netip"
	"slices"

	"postern/internal/lang/outline"

	"github.com/gaissmai/bart"
)

// nameIndex finds the rules that list a name, in one probe for each label.
type nameIndex map[string]nameEntry

type nameEntry struct{ exact, below []*rule }

func (x nameIndex) add(p outline.Pattern, r *rule) {
	entry := x[p.Name]
	if p.Below {
		entry.below = appendOnce(entry.below, r)
	} else {
		entry.exact = appendOnce(entry.exact, r)
	}
	x[p.Name] = entry
}

// appendOnce relies on each rule's entries being added together.
func appendOnce(list []*rule, r *rule) []*rule {
	if len(list) > 0 && list[len(list)-1] == r {
		return list
	}
	return append(list, r)
}

// addressIndex finds the rules that list an address: one search gives the
// narrowest CIDR, and that links to the wider ones.
type addressIndex struct{ table *bart.Table[*addressEntry] }

type addressEntry struct {
	bits  int
	rules []*rule
	wider *addressEntry
}

func newAddressIndex(listed map[netip.Prefix][]*rule) addressIndex {
	table := new(bart.Table[*addressEntry])
	widestFirst := slices.SortedFunc(maps.Keys(listed), func(a, b netip.Prefix) int { return a.Bits() - b.Bits() })
	for _, prefix := range widestFirst {
		wider, _ := table.LookupPrefix(prefix)
		table.Insert(prefix, &addressEntry{prefix.Bits(), listed[prefix], wider})
	}
	return addressIndex{table}
}

func (x addressIndex) find(a netip.Addr) *addressEntry {
	if x.table == nil || !a.IsValid() {
		return nil
	}
	entry, _ := x.table.Lookup(a)
	return entry
}

// nameSet is one rule's own list of names. A nil set is empty.
type nameSet map[outline.Pattern]bool

func newNameSet(patterns []outline.Pattern) nameSet {
	if len(patterns) == 0 {
		return nil
	}
	set := make(nameSet, len(patterns))
	for _, p := range patterns {
		set[p] = true
	}
	return set
}

func (s nameSet) contains(n Name) bool {
	if s == nil {
		return false
	}
	found := s[outline.Pattern{Name: n.text}]
	for name := n.text; name != "" && !found; {
		name = parent(name)
		found = s[outline.Pattern{Name: name, Below: true}]
	}
	return found
}

// prefixSet is one rule's own list of CIDRs. A nil set is empty.
type prefixSet struct{ bits bart.Table[int] }

func newPrefixSet(prefixes []netip.Prefix) *prefixSet {
	if len(prefixes) == 0 {
		return nil
	}
	set := new(prefixSet)
	for _, prefix := range prefixes {
		set.bits.Insert(prefix, prefix.Bits())
	}
	return set
}

// narrowest gives the length of the narrowest CIDR that holds a, or -1.
func (s *prefixSet) narrowest(a netip.Addr) int {
	if s == nil || !a.IsValid() {
		return -1
	}
	if bits, ok := s.bits.Lookup(a); ok {
		return bits
	}
	return -1
}

func (s *prefixSet) contains(a netip.Addr) bool { return s.narrowest(a) >= 0 }

// limits reports whether s is a limit, such as sources or a scope, that shuts a out.
func (s *prefixSet) limits(a netip.Addr) bool { return s != nil && !s.contains(a) }

func (s *prefixSet) overlaps(prefixes []netip.Prefix) bool {
	return slices.ContainsFunc(prefixes, s.bits.OverlapsPrefix)
}
