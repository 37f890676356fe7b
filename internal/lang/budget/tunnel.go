package budget

import (
	"hash/maphash"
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

// Disclose charges a domain for what is new in the labels that a client chose
// below it. If that would pass the threshold, it charges nothing and returns false.
func (l *Ledger) Disclose(threshold Tunnelling, labels, under string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, now := &l.tunnels, time.Now()
	t.window = threshold.Window
	hash := func(text string, whole bool) uint64 {
		return maphash.Comparable(l.seed, struct {
			text, under string
			whole       bool
		}{text, under, whole})
	}

	// The longest ending that is itself a known name tells the far side nothing new.
	var novel []uint64
	price := 0
	for rest := labels; rest != "" && !t.recall(hash(rest, true)); {
		label, after, _ := strings.Cut(rest, ".")
		switch {
		case len(label) <= 3 && strings.Trim(label, "0123456789") == "": // as in a reverse lookup
			price++
		case t.recall(hash(label, false)):
			price += min(len(label), reusedLabel)
		default:
			price += len(label)
		}
		novel, rest = append(novel, hash(rest, true), hash(label, false)), after
	}
	if price == 0 {
		return true
	}
	d := t.domain(now, under)
	price = min(price, 1+changed(d.previous, labels))
	if d.spent(now, t.window)+int64(price) > threshold.MaxBytes {
		return false
	}
	d.add(now, t.window, int64(price))
	d.previous = labels
	for _, h := range novel {
		t.remember(h)
	}
	return true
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

func (t *tunnels) domain(now time.Time, name string) *domain {
	if t.domains[name] == nil && len(t.domains) >= maxDomains {
		if now.Sub(t.expired) >= t.window/steps {
			t.expire(now)
		}
		if len(t.domains) >= maxDomains {
			name = ""
		}
	}
	if t.domains == nil {
		t.domains = map[string]*domain{}
	}
	if t.domains[name] == nil {
		t.domains[name] = new(domain)
	}
	return t.domains[name]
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
