package history

import (
	"slices"

	"postern/internal/audit"
)

const maxTop = 64

// Frequent stands for one session's refusals of a name, or else an address, for one rule and reason.
type Frequent struct {
	// Record is the latest of them. Its Count is of all since they were last crowded out, so it is never too high.
	audit.Record
	SeveralPorts bool

	weight int
}

// top finds the most frequent refusals in fixed room, by the space-saving method:
// a newcomer takes the place of the lightest, and inherits its weight.
type top struct {
	places [maxTop]Frequent
}

func (t *top) add(r *audit.Record) {
	lightest := &t.places[0]
	for i := range t.places {
		f := &t.places[i]
		if f.weight > 0 && f.Name == r.Name && (r.Name != "" || f.Address == r.Address) && f.Session == r.Session &&
			f.Reason == r.Reason && f.Rule == r.Rule && f.Kind == r.Kind && f.Protocol == r.Protocol && f.Tool == r.Tool {
			count := f.Count + r.Count
			f.SeveralPorts = f.SeveralPorts || f.Port != r.Port
			f.Record = *r
			f.Count, f.weight = count, f.weight+r.Count
			return
		}
		if f.weight < lightest.weight {
			lightest = f
		}
	}
	*lightest = Frequent{Record: *r, weight: lightest.weight + r.Count}
}

func (t *top) list() []Frequent {
	list := slices.DeleteFunc(slices.Clone(t.places[:]), func(f Frequent) bool { return f.weight == 0 })
	slices.SortStableFunc(list, func(a, b Frequent) int { return b.Count - a.Count })
	return list
}
