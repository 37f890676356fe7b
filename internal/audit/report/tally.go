package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/audit"
	"postern/internal/audit/show"
)

const (
	// maxRows is how many rows a table tracks, however many distinct ones a log has.
	maxRows = 2048
	// maxBuckets is how many bars the plot has at most.
	maxBuckets = 96
)

// rowKey holds the texts of a row.
type rowKey [3]string

// amounts is what some records come to.
type amounts struct {
	Verdicts
	Out, In int64
	// allowed divides Allow among the first classes.
	allowed [requests + 1]int64
}

func (n amounts) with(m amounts, combine func(a, b int64) int64) amounts {
	for c := range n.allowed {
		n.allowed[c] = combine(n.allowed[c], m.allowed[c])
	}
	n.Verdicts = Verdicts{combine(n.Allow, m.Allow), combine(n.Ask, m.Ask), combine(n.Deny, m.Deny), combine(n.Kill, m.Kill)}
	n.Out, n.In = combine(n.Out, m.Out), combine(n.In, m.In)
	return n
}

func (n amounts) minus(m amounts) amounts {
	return n.with(m, func(a, b int64) int64 { return max(0, a-b) })
}

// few holds the first distinct texts of many, and one more to show that there are others.
type few []string

const mostOfFew = 3

func (f *few) add(text string) {
	if text != "" && len(*f) <= mostOfFew && !slices.Contains(*f, text) {
		*f = append(*f, text)
	}
}

func (f few) String() string {
	if len(f) > mostOfFew {
		return strings.Join(f[:mostOfFew], ", ") + " and more"
	}
	return strings.Join(f, ", ")
}

// row is the total of the records that share some texts.
type row struct {
	key rowKey
	amounts
	// These are kept for a host.
	isHost                bool
	ports, reasons, rules few
	lowest, highest       uint16
	// weight is what keeps the row in the table.
	weight int64
}

func (r *row) note(record audit.Record, reason, rule string) {
	r.isHost = true
	r.reasons.add(reason)
	r.rules.add(rule)
	r.ports.add(show.Service(record))
	if record.Port != 0 {
		r.lowest, r.highest = min(cmp.Or(r.lowest, record.Port), record.Port), max(r.highest, record.Port)
	}
}

func (r *row) texts() []string {
	if !r.isHost {
		return r.key[:]
	}
	host := r.key[0]
	switch {
	case len(r.ports) > mostOfFew && r.highest > r.lowest:
		host += fmt.Sprintf(" (ports from %d to %d)", r.lowest, r.highest)
	case len(r.ports) == 1 && r.ports[0] == strconv.Itoa(int(r.lowest)):
		host = net.JoinHostPort(host, r.ports[0])
	case len(r.ports) > 0:
		host += " (" + r.ports.String() + ")"
	}
	if r.reasons == nil {
		return []string{host, r.rules.String()}
	}
	return []string{host, r.reasons.String(), r.rules.String()}
}

// table finds the most frequent rows as Misra and Gries do: when it is full, every
// row pays the median weight, and those that cannot are forgotten.
type table struct {
	rows  map[rowKey]*row
	total amounts
	// lossy says that rows were forgotten, so that their totals are lower bounds.
	lossy bool
}

func (t *table) add(key rowKey, n amounts) *row {
	r := t.rows[key]
	if r == nil {
		if t.rows == nil {
			t.rows = map[rowKey]*row{}
		} else if len(t.rows) == maxRows {
			t.thin()
		}
		r = &row{key: key}
		t.rows[key] = r
	}
	// Much data in few flows is worth a row too.
	r.weight = sum(r.weight, sum(n.All(), n.Out>>16))
	r.amounts, t.total = r.with(n, sum), t.total.with(n, sum)
	return r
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
func (t *table) top(n int, of func(amounts) int64) []*row {
	rows := slices.SortedFunc(maps.Values(t.rows), func(a, b *row) int {
		return cmp.Or(cmp.Compare(of(b.amounts), of(a.amounts)), slices.Compare(a.key[:], b.key[:]))
	})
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
