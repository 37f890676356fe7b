package report

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// maxRows is how many rows a table tracks, however many distinct ones a log has.
	maxRows = 2048
	// maxBuckets is how many bars the plot has at most.
	maxBuckets = 96
)

// rowKey holds the texts of a row.
type rowKey [3]string

// Row is the total of the records that share some texts.
type Row struct {
	Key            rowKey
	Count, Out, In int64
	// weight is what keeps the row in the table.
	weight int64
}

// table finds the most frequent rows as Misra and Gries do: when it is full, every
// row pays the median weight, and those that cannot are forgotten.
type table struct {
	rows map[rowKey]*Row
	// lossy says that rows were forgotten, so that totals are lower bounds.
	lossy bool
}

func (t *table) add(key rowKey, count, out, in int64) {
	row := t.rows[key]
	if row == nil {
		if t.rows == nil {
			t.rows = map[rowKey]*Row{}
		} else if len(t.rows) == maxRows {
			t.thin()
		}
		row = &Row{Key: key}
		t.rows[key] = row
	}
	// Much data in few flows is worth a row too.
	row.weight = sum(row.weight, sum(count, out>>16))
	row.Count, row.Out, row.In = sum(row.Count, count), sum(row.Out, out), sum(row.In, in)
}

func (t *table) thin() {
	weights := make([]int64, 0, len(t.rows))
	for _, row := range t.rows {
		weights = append(weights, row.weight)
	}
	slices.Sort(weights)
	for key, row := range t.rows {
		row.weight -= weights[len(weights)/2]
		if row.weight <= 0 {
			delete(t.rows, key)
		}
	}
	t.lossy = true
}

// top returns the n rows with the most of something.
func (t *table) top(n int, of func(*Row) int64) []*Row {
	rows := slices.SortedFunc(maps.Values(t.rows), func(a, b *Row) int {
		return cmp.Or(cmp.Compare(of(b), of(a)), slices.Compare(a.Key[:], b.Key[:]))
	})
	rows = slices.DeleteFunc(rows, func(r *Row) bool { return of(r) == 0 })
	return rows[:min(n, len(rows))]
}

// sum takes a log's numbers, which may be negative or absurd, without wrapping round.
func sum(total, more int64) int64 { return total + min(max(0, more), math.MaxInt64-total) }

// Verdicts counts decisions. A kill that ended nothing is a refusal.
type Verdicts struct{ Allow, Ask, Deny, Kill int64 }

// All is the number of decisions.
func (v Verdicts) All() int64 { return sum(sum(v.Allow, v.Ask), sum(v.Deny, v.Kill)) }

func (v Verdicts) plus(w Verdicts) Verdicts {
	return Verdicts{sum(v.Allow, w.Allow), sum(v.Ask, w.Ask), sum(v.Deny, w.Deny), sum(v.Kill, w.Kill)}
}

// activity counts verdicts in buckets of time, which widen as the log grows longer.
type activity struct {
	// A bucket is 1<<shift eighths of a second wide.
	shift       uint
	first, last int64
	buckets     map[int64]Verdicts
}

const tick = time.Second / 8

func (a *activity) add(at time.Time, v Verdicts) {
	n := at.UnixMilli() / tick.Milliseconds() >> a.shift
	if a.buckets == nil {
		a.buckets, a.first, a.last = map[int64]Verdicts{}, n, n
	}
	a.buckets[n] = a.buckets[n].plus(v)
	for a.first, a.last = min(a.first, n), max(a.last, n); a.last-a.first >= maxBuckets; a.first, a.last = a.first>>1, a.last>>1 {
		wider := map[int64]Verdicts{}
		for n, v := range a.buckets {
			wider[n>>1] = wider[n>>1].plus(v)
		}
		a.buckets, a.shift = wider, a.shift+1
	}
}

func (a *activity) start(bucket int64) time.Time {
	return time.UnixMilli(bucket << a.shift * tick.Milliseconds()).UTC()
}
