package lint

import (
	"iter"
	"net/netip"

	"github.com/gaissmai/bart"

	"postern/internal/lang/outline"
)

// destination is an entry of domains or, if cidr is valid, of cidrs.
type destination struct {
	name outline.Pattern
	cidr netip.Prefix
}

func (d destination) String() string {
	switch {
	case !d.cidr.IsValid():
		return d.name.String()
	case d.cidr.IsSingleIP():
		return d.cidr.Addr().String()
	}
	return d.cidr.String()
}

func destinations(names []outline.Pattern, cidrs []netip.Prefix) []destination {
	list := make([]destination, 0, len(names)+len(cidrs))
	for _, name := range names {
		list = append(list, destination{name: name})
	}
	for _, cidr := range cidrs {
		list = append(list, destination{cidr: cidr})
	}
	return list
}

// index maps destinations to values. The zero index is empty.
type index[V any] struct {
	names map[outline.Pattern]V
	// parents holds every name that has a member below it.
	parents map[string]bool
	cidrs   bart.Table[V]
}

func (x *index[V]) get(d destination) V {
	if d.cidr.IsValid() {
		value, _ := x.cidrs.Get(d.cidr)
		return value
	}
	return x.names[d.name]
}

func (x *index[V]) put(d destination, value V) {
	if d.cidr.IsValid() {
		x.cidrs.Insert(d.cidr, value)
		return
	}
	if x.names == nil {
		x.names, x.parents = map[outline.Pattern]V{}, map[string]bool{}
	}
	x.names[d.name] = value
	for parent := range outline.Parents(d.name.Name) {
		x.parents[parent] = true
	}
}

// around yields the members that hold all of d, the narrowest first.
func (x *index[V]) around(d destination) iter.Seq2[destination, V] {
	return func(yield func(destination, V) bool) {
		if d.cidr.IsValid() {
			x.cidrs.Supernets(d.cidr)(func(cidr netip.Prefix, value V) bool { return yield(destination{cidr: cidr}, value) })
			return
		}
		if value, found := x.names[d.name]; found && !yield(d, value) {
			return
		}
		for parent := range outline.Parents(d.name.Name) {
			wildcard := outline.Pattern{Name: parent, Below: true}
			if value, found := x.names[wildcard]; found && !yield(destination{name: wildcard}, value) {
				return
			}
		}
	}
}

// narrowest gives the narrowest member that holds all of d.
func (x *index[V]) narrowest(d destination) (destination, bool) {
	for member := range x.around(d) {
		return member, true
	}
	return destination{}, false
}

func (x *index[V]) holds(d destination) bool {
	_, found := x.narrowest(d)
	return found
}

func (x *index[V]) overlaps(d destination) bool {
	if d.cidr.IsValid() {
		return x.cidrs.OverlapsPrefix(d.cidr)
	}
	return d.name.Below && x.parents[d.name.Name] || x.holds(d)
}

// list is one of a rule's lists. Most are never searched, so its index is made on first use.
type list struct {
	members []destination
	indexed *index[struct{}]
}

func (s *list) index() *index[struct{}] {
	if s.indexed == nil {
		s.indexed = new(index[struct{}])
		for _, d := range s.members {
			s.indexed.put(d, struct{}{})
		}
	}
	return s.indexed
}

func (s *list) empty() bool                 { return len(s.members) == 0 }
func (s *list) holds(d destination) bool    { return !s.empty() && s.index().holds(d) }
func (s *list) overlaps(d destination) bool { return !s.empty() && s.index().overlaps(d) }
