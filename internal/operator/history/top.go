package history

import (
	"hash/maphash"
	"net/netip"
	"slices"

	"postern/internal/audit"
)

const maxTop = 64

// Frequent stands for one session's refusals of a name, or else an address, for one rule and reason.
type Frequent struct {
	// Record is the latest of them. Its Count is of all since they were last crowded out, so it is never too high.
	audit.Record
	SeveralPorts bool
}

// top finds the most frequent refusals in fixed room, by the space-saving method:
// a newcomer takes the place of the lightest, and inherits its weight.
type top struct {
	seed maphash.Seed
	// The search reads only keys and weights, which are small.
	keys    [maxTop]uint64
	weights [maxTop]int
	places  [maxTop]Frequent
}

func (t *top) key(r *audit.Record) uint64 {
	if t.seed == (maphash.Seed{}) {
		t.seed = maphash.MakeSeed()
	}
	var address netip.Addr
	if r.Name == "" {
		address = r.Address
	}
	return maphash.Comparable(t.seed, address.As16()) ^ maphash.Comparable(t.seed, [...]string{r.Session, r.Name, r.Rule, r.Reason, string(r.Kind), r.Protocol, r.Tool})
}

func (t *top) add(r *audit.Record) {
	key, next := t.key(r), Frequent{Record: *r}
	i := slices.Index(t.keys[:], key)
	if i < 0 {
		i = slices.Index(t.weights[:], slices.Min(t.weights[:]))
	} else {
		next.Count += t.places[i].Count
		next.SeveralPorts = t.places[i].SeveralPorts || t.places[i].Port != r.Port
	}
	t.keys[i], t.places[i] = key, next
	t.weights[i] += r.Count
}

func (t *top) list() []Frequent {
	list := slices.DeleteFunc(slices.Clone(t.places[:]), func(f Frequent) bool { return f.Count == 0 })
	slices.SortStableFunc(list, func(a, b Frequent) int { return b.Count - a.Count })
	return list
}
