package outline

import (
	"slices"
	"strings"
)

// MaxTaints is how many taints a policy may name. A review looks at every set of them.
const MaxTaints = 8

// Taints is a set of names, in order and joined by commas, so that two can be compared.
type Taints string

// TaintsOf makes a set.
func TaintsOf(names ...string) Taints {
	return Taints(strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ","))
}

// List is nil for the empty set.
func (t Taints) List() []string {
	if t == "" {
		return nil
	}
	return strings.Split(string(t), ",")
}

// Has reports whether the name is in the set.
func (t Taints) Has(name string) bool {
	for member := range strings.SplitSeq(string(t), ",") {
		if member == name {
			return name != ""
		}
	}
	return false
}

// Meets reports whether the sets share a name.
func (t Taints) Meets(other Taints) bool {
	if t == "" || other == "" {
		return false
	}
	for name := range strings.SplitSeq(string(other), ",") {
		if t.Has(name) {
			return true
		}
	}
	return false
}

// With is the union of two sets.
func (t Taints) With(other Taints) Taints {
	switch {
	case other == "" || other == t:
		return t
	case t == "":
		return other
	}
	return TaintsOf(append(t.List(), other.List()...)...)
}

// Covers reports whether t has all that the other has.
func (t Taints) Covers(other Taints) bool { return t.With(other) == t }

// Tainting is what a block has to do with taints.
type Tainting struct {
	// Gives is what a session gets by using the block.
	Gives Taints
	// Unless holds the taints under which it admits nothing, and If those without which it refuses nothing.
	Unless, If Taints
}
