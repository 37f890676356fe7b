package budget

import (
	"cmp"
	"maps"
	"strings"
	"time"
)

const (
	// maxDomains bounds the domains that are measured apart. The rest share one
	// allowance, since forgetting a domain would renew its own.
	maxDomains = 4096
	// generation is how many names and labels are sure to be remembered.
	generation = 16384
	// reusedLabel is the price of a label that was seen before: enough bytes to pick one of those.
	reusedLabel = 2
)

// tunnels measures the new label data under each domain.
type tunnels struct {
	window  time.Duration
	domains map[string]*domain
	expired time.Time
	// seen and earlier hold hashes of the names and labels that have left.
	seen, earlier map[uint64]struct{}
}

type domain struct {
	meter
	previous string
}

// Disclosure is the labels that a client chose below a domain. The zero Disclosure costs nothing.
type Disclosure struct {
	Threshold     Tunnelling
	Labels, Under string
}

// quotation is what a disclosure would cost a domain, and the hashes of what is new in it.
type quotation struct {
	labels, domain string
	price          int64
	novel          []uint64
}

// quote prices what is new in a disclosure, and reports whether that stays within the threshold.
func (l *Ledger) quote(now time.Time, disclosed Disclosure) (q quotation, fits bool) {
	t, labels := &l.tunnels, disclosed.Labels
	ending := func(text string) uint64 { return l.hash("ending", text, disclosed.Under) }

	// The longest ending that is itself a known name tells the far side nothing new.
	price := 0
	for rest := labels; rest != "" && !t.recall(ending(rest)); {
		label, after, _ := strings.Cut(rest, ".")
		alone := l.hash("label", label, disclosed.Under)
		switch {
		case len(label) <= 3 && strings.Trim(label, "0123456789") == "": // as in a reverse lookup
			price++
		case t.recall(alone):
			price += min(len(label), reusedLabel)
		default:
			price += len(label)
		}
		q.novel, rest = append(q.novel, ending(rest), alone), after
	}
	if price == 0 {
		return q, true
	}
	t.window = disclosed.Threshold.Window
	q.labels, q.domain = labels, t.measuredAs(now, disclosed.Under)
	d := cmp.Or(t.domains[q.domain], new(domain))
	q.price = int64(min(price, 1+changed(d.previous, labels)))
	return q, d.spent(now, t.window)+q.price <= disclosed.Threshold.MaxBytes
}

func (t *tunnels) pay(now time.Time, q quotation) {
	if q.price == 0 {
		return
	}
	d := cmp.Or(t.domains[q.domain], new(domain))
	d.add(now, t.window, q.price)
	t.domains[q.domain], d.previous = d, q.labels
	for _, h := range q.novel {
		t.remember(h)
	}
}

// changed is the length of the part of a name that differs from the one before,
// which is all that a sweep of numbered hosts says.
func changed(before, name string) int {
	for before != "" && name != "" && before[0] == name[0] {
		before, name = before[1:], name[1:]
	}
	for before != "" && name != "" && before[len(before)-1] == name[len(name)-1] {
		before, name = before[:len(before)-1], name[:len(name)-1]
	}
	return len(name)
}

// measuredAs gives the domain itself, or none if it must share an allowance.
func (t *tunnels) measuredAs(now time.Time, name string) string {
	if t.domains[name] == nil && len(t.domains) >= maxDomains {
		if now.Sub(t.expired) >= t.window/steps {
			t.expire(now)
		}
		if len(t.domains) >= maxDomains {
			return ""
		}
	}
	return name
}

func (t *tunnels) expire(now time.Time) {
	t.expired = now
	maps.DeleteFunc(t.domains, func(_ string, d *domain) bool { return d.spent(now, t.window) == 0 })
}

// recall keeps what is in use from being forgotten.
func (t *tunnels) recall(h uint64) bool {
	_, found := t.seen[h]
	if !found {
		_, found = t.earlier[h]
		if found {
			t.remember(h)
		}
	}
	return found
}

func (t *tunnels) remember(h uint64) {
	if t.seen == nil || len(t.seen) >= generation {
		t.earlier, t.seen = t.seen, map[uint64]struct{}{}
	}
	t.seen[h] = struct{}{}
}
