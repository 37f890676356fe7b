// Package portset holds sets of ports as ranges. It must never change a set that it is given.
package portset

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// Range includes both of its ends.
type Range struct{ Low, High uint16 }

// Set holds ranges in order, none overlapping. The empty set is nil.
type Set []Range

// All holds every port, and 0.
func All() Set { return Set{{High: math.MaxUint16}} }

// Of takes ports in order.
func Of(ports ...uint16) (s Set) {
	for _, port := range ports {
		s = append(s, Range{port, port})
	}
	return s
}

// New takes ranges in any order. Those that only touch stay apart, as their author wrote them.
func New(ranges []Range) Set { return join(ranges, 0) }

// Merged is New with as few ranges as can be.
func Merged(ranges []Range) Set { return join(ranges, 1) }

func join(ranges []Range, reach int) (set Set) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.Low, b.Low) }) {
		if last := len(set) - 1; last >= 0 && int(r.Low) <= int(set[last].High)+reach {
			set[last].High = max(set[last].High, r.High)
		} else {
			set = append(set, r)
		}
	}
	return set
}

// From gives the first range that does not end before the port.
func (s Set) From(port uint16) (Range, bool) {
	if i := sort.Search(len(s), func(i int) bool { return s[i].High >= port }); i < len(s) {
		return s[i], true
	}
	return Range{}, false
}

// Contains reports whether the set holds the port.
func (s Set) Contains(port uint16) bool {
	r, found := s.From(port)
	return found && r.Low <= port
}

// Intersect gives the ports that both sets hold.
func (s Set) Intersect(other Set) (set Set) {
	for len(s) > 0 && len(other) > 0 {
		if low, high := max(s[0].Low, other[0].Low), min(s[0].High, other[0].High); low <= high {
			set = append(set, Range{Low: low, High: high})
		}
		if s[0].High < other[0].High {
			s = s[1:]
		} else {
			other = other[1:]
		}
	}
	return set
}

// Without gives the ports that only s holds.
func (s Set) Without(other Set) Set {
	var rest Set
	next := 0
	for _, r := range other {
		if int(r.Low) > next {
			rest = append(rest, Range{Low: uint16(next), High: r.Low - 1})
		}
		next = int(r.High) + 1
	}
	if next <= math.MaxUint16 {
		rest = append(rest, Range{Low: uint16(next), High: math.MaxUint16})
	}
	return s.Intersect(rest)
}
