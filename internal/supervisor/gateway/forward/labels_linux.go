package forward

import (
	"slices"

	"github.com/ti-mo/conntrack"

	"postern/internal/net/packet"
)

// labels writes the fates as the kernel holds a connection's labels, on a little-endian machine.
func labels(fates ...packet.Fate) []byte {
	all := make([]byte, 16)
	for _, fate := range fates {
		all[fate.Label()/8] |= 1 << (fate.Label() % 8)
	}
	return all
}

// has reports whether the rules have given the connection one of the fates. Its mark could be any owner's work.
func has(entry conntrack.Flow, fates ...packet.Fate) bool {
	return slices.ContainsFunc(fates, func(fate packet.Fate) bool {
		return fate.Label()/8 < len(entry.Labels) && entry.Labels[fate.Label()/8]&(1<<(fate.Label()%8)) != 0
	})
}

func carried(entry conntrack.Flow) bool { return has(entry, packet.Forward, packet.Metered) }

// given is the change that gives a carried connection another fate.
func (t *Table) given(entry conntrack.Flow, fate packet.Fate) conntrack.Flow {
	changed := identity(entry)
	changed.Mark = entry.Mark&^t.marks.Mask() | t.marks.Of(fate)
	changed.Labels, changed.LabelsMask = labels(fate), labels(packet.Forward, packet.Metered, packet.Closed)
	return changed
}
