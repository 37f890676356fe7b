package rules

import (
	"maps"
	"net/netip"
	"slices"

	"postern/internal/lang/outline"

	"github.com/gaissmai/bart"
)

// nameIndex finds the rules that list a name, in one probe for each label.
type nameIndex struct {
	written map[string]nameEntry
	files   []listedFile
}

type nameEntry struct{ exact, below []*rule }

// listedFile is a domains_file, and the rules that name it.
type listedFile struct {
	*nameList
	rules []*rule
}

func (x *nameIndex) add(d *draft, r *rule) {
	for _, p := range d.domains {
		entry := x.written[p.Name]
		if p.Below {
			entry.below = appendOnce(entry.below, r)
		} else {
			entry.exact = appendOnce(entry.exact, r)
		}
		x.written[p.Name] = entry
	}
	if i := slices.IndexFunc(x.files, func(f listedFile) bool { return f.nameList == d.file }); i >= 0 {
		x.files[i].rules = append(x.files[i].rules, r)
	} else if d.file != nil {
		x.files = append(x.files, listedFile{d.file, []*rule{r}})
	}
}

// listing visits the rules that have this very entry.
func (x *nameIndex) listing(p outline.Pattern, visit func(outline.Pattern, []*rule)) {
	entry := x.written[p.Name]
	if p.Below {
		entry.exact = entry.below
	}
	if entry.exact != nil {
		visit(p, entry.exact)
	}
	for i := range x.files {
		if x.files[i].has(p) {
			visit(p, x.files[i].rules)
		}
	}
}

// covering visits the rules with an entry that covers the name, the narrowest entry first.
func (x *nameIndex) covering(n Name, visit func(outline.Pattern, []*rule)) {
	if !n.IsValid() {
		return
	}
	x.listing(outline.Pattern{Name: n.text}, visit)
	for above := n.text; above != ""; {
		above = parent(above)
		x.listing(outline.Pattern{Name: above, Below: true}, visit)
	}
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
