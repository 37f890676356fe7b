package diff

import "slices"

// interval is a run of atoms, with both of its ends.
type interval struct{ low, high int }

// sum is a fingerprint that adds up: a set has the same one however it is cut.
func (i interval) sum() uint64 { return scramble(i.high+1) - scramble(i.low) }

// scramble is the finaliser of SplitMix64.
func scramble(n int) uint64 {
	x := uint64(n) + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// span is a set of atoms in one dimension. It is spelled out only if it is shown.
// Its fingerprint decides which changes share a line, and never whether there is one.
type span struct {
	sum   uint64
	parts []part
}

type part func(into []interval) []interval

func spanOf(intervals ...interval) span {
	s := span{parts: []part{func(into []interval) []interval { return append(into, intervals...) }}}
	for _, i := range intervals {
		s.sum += i.sum()
	}
	return s
}

func only(atom int) span { return spanOf(interval{atom, atom}) }

func (c *class) span() span {
	return span{c.sum, []part{func(into []interval) []interval { return appendAtoms(into, c.atoms) }}}
}

func appendAtoms(into []interval, atoms []int) []interval {
	for _, atom := range atoms {
		into = append(into, interval{atom, atom})
	}
	return into
}

// intervals gives the set in order, in as few runs as can be.
func (s span) intervals() (joined []interval) {
	var all []interval
	for _, p := range s.parts {
		all = p(all)
	}
	slices.SortFunc(all, func(a, b interval) int { return a.low - b.low })
	for _, i := range all {
		if last := len(joined) - 1; last >= 0 && i.low <= joined[last].high+1 {
			joined[last].high = max(joined[last].high, i.high)
		} else {
			joined = append(joined, i)
		}
	}
	return joined
}

func (s span) atoms() (atoms []int) {
	for _, i := range s.intervals() {
		for atom := i.low; atom <= i.high; atom++ {
			atoms = append(atoms, atom)
		}
	}
	return atoms
}
