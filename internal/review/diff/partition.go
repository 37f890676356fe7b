package diff

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
)

// A fact is something that is true of a name or an address: a number, and in its low bits a role.
type fact int

const (
	// The roles 0 and 1 say that the old or the new policy lists it for an effect.
	inSet    fact = 2 // it is in a list of CIDRs, such as a resolves_to
	noted    fact = 3 // the number means something to whoever noted it
	embedded fact = 4 // added to a role: this is true of the IPv4 address inside it
	roleBits      = 3
)

func newFact(number int, role fact) fact { return fact(number)<<roleBits | role }

func (f fact) number() int { return int(f >> roleBits) }

func (f fact) isListing() bool { return f&inSet == 0 }

func spell[T ~int](numbers []T) string {
	var key []byte
	for _, n := range numbers {
		key = binary.AppendVarint(key, int64(n))
	}
	return string(key)
}

// sortedSet works in place.
func sortedSet[T cmp.Ordered](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}

// mark is what one entry of a list says about everything that it covers.
type mark struct {
	fact fact
	// owner tells apart the rules that have an except. It is zero for the others.
	owner  int
	except bool
	// guarded says that the entry opens no guarded range that is narrower than itself.
	guarded bool
	bits    int
}

// marks collects the entries of lists, each once.
type marks[K comparable] map[K][]mark

func (m marks[K]) add(key K, entry mark) {
	if list := m[key]; !slices.Contains(list[max(0, len(list)-4):], entry) {
		m[key] = append(list, entry)
	}
}

// factsOf works out what holds under all the entries that cover a name or an address.
func factsOf(covering []mark, minBits int) (facts []fact) {
	excepted := map[int]bool{}
	for _, m := range covering {
		if m.except {
			excepted[m.owner] = true
		}
	}
	for _, m := range covering {
		if !excepted[m.owner] && (!m.guarded || m.bits >= minBits) {
			facts = append(facts, m.fact)
		}
	}
	return sortedSet(facts)
}

// partition sorts atoms, which no entry of either policy divides, into classes
// of which the same facts are true.
type partition struct {
	classes []class
	having  map[fact][]int
	known   numbering[string]
}

type class struct {
	atoms []int
	sum   uint64
	facts []fact
	// nature is what sets its atoms apart whatever the rules say.
	nature int
}

func (p *partition) add(atom, nature int, facts []fact) int {
	if p.having == nil {
		p.having = map[fact][]int{}
	}
	c, isNew := p.known.of(spell([]int{nature}) + spell(facts))
	if isNew {
		p.classes = append(p.classes, class{facts: facts, nature: nature})
		for _, f := range facts {
			p.having[f] = append(p.having[f], c)
		}
	}
	p.classes[c].atoms = append(p.classes[c].atoms, atom)
	p.classes[c].sum += interval{atom, atom}.sum()
	return c
}

// view joins the classes that are alike for the question at hand. Each is made
// from a coarser one, at a cost that follows the classes that move.
type view struct {
	*partition
	coarser *view
	moved   map[int]int
	// groups keeps the coarser view's numbering, so some are empty.
	groups []group
}

type group struct {
	// classes begins with a member, but may also hold classes that have since moved.
	classes []int
	sum     uint64
	tags    []fact
}

// tagging says, for some classes, how they differ from the rest of their groups.
type tagging map[int][]fact

func (p *partition) byNature() *view {
	all, natures := group{}, tagging{}
	for c := range p.classes {
		all.classes, all.sum = append(all.classes, c), all.sum+p.classes[c].sum
		natures[c] = []fact{newFact(p.classes[c].nature, noted)}
	}
	return (&view{partition: p, groups: []group{all}}).refine(natures).untagged()
}

func (v *view) groupOf(c int) int {
	for ; v != nil; v = v.coarser {
		if g, moved := v.moved[c]; moved {
			return g
		}
	}
	return 0
}

func (v *view) refine(t tagging) *view {
	fine := &view{v.partition, v, make(map[int]int, len(t)), slices.Clone(v.groups)}
	known := map[string]int{}
	for _, c := range slices.Sorted(maps.Keys(t)) {
		from, tags := v.groupOf(c), sortedSet(t[c])
		key := spell([]int{from}) + spell(tags)
		to, found := known[key]
		if !found {
			to = len(fine.groups)
			known[key], fine.groups = to, append(fine.groups, group{tags: slices.Concat(v.groups[from].tags, tags)})
		}
		fine.moved[c] = to
		fine.groups[to].classes = append(fine.groups[to].classes, c)
		fine.groups[to].sum += v.classes[c].sum
		fine.groups[from].sum -= v.classes[c].sum
	}
	for i := range v.groups {
		g := &fine.groups[i]
		for len(g.classes) > 0 && fine.groupOf(g.classes[0]) != i {
			g.classes = g.classes[1:]
		}
	}
	return fine
}

func (v *view) untagged() *view {
	for i := range v.groups {
		v.groups[i].tags = nil
	}
	return v
}

// member is one group of a view. The zero member stands for no name, or no address.
type member struct {
	view  *view
	index int
}

func (v *view) members(yield func(member) bool) {
	for i, g := range v.groups {
		if len(g.classes) > 0 && !yield(member{v, i}) {
			return
		}
	}
}

func (m member) tags() []fact { return m.view.groups[m.index].tags }

func (m member) firstAtom() int { return m.view.classes[m.view.groups[m.index].classes[0]].atoms[0] }

func (m member) classes(yield func(int) bool) {
	for _, c := range m.view.groups[m.index].classes {
		if m.view.groupOf(c) == m.index && !yield(c) {
			return
		}
	}
}

// differs reports whether the two policies list the group for different things.
func (m member) differs() bool {
	return m.view != nil && slices.ContainsFunc(m.tags(), func(tag fact) bool { return tag.isListing() && !slices.Contains(m.tags(), tag^1) })
}

func (m member) isInSet() bool {
	return slices.ContainsFunc(m.tags(), func(tag fact) bool { return tag == newFact(tag.number(), inSet) })
}

func (m member) span() span {
	if m.view == nil {
		return span{}
	}
	return span{m.view.groups[m.index].sum, []part{func(into []interval) []interval {
		for c := range m.classes {
			into = appendAtoms(into, m.view.classes[c].atoms)
		}
		return into
	}}}
}
