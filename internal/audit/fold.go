package audit

import "time"

const (
	// foldWindow is how long a counted decision can wait for its record.
	foldWindow = time.Second
	// maxRepeats is how many identical decisions get their own records in a window.
	maxRepeats = 5
	// A session's refusals are written in full at this rate, after a burst that
	// a default port scan fits in.
	refusalBurst      = 2500
	refusalsPerWindow = 100
	// maxTracked bounds the allowed decisions that a window remembers.
	maxTracked = 10_000
)

// aggregator decides which entries are written now and which are only counted.
type aggregator struct {
	seen  map[Decision]*repeats
	order []*Entry
	// spent is how much of refusalBurst each session has used.
	spent map[string]int
}

// repeats is what has become of one decision in a window.
type repeats struct {
	written int
	held    *Entry
}

func newAggregator() aggregator {
	return aggregator{seen: map[Decision]*repeats{}, spent: map[string]int{}}
}

// fold reports whether it has taken the entry over.
func (a *aggregator) fold(entry Entry) bool {
	if entry.Verdict == "" || entry.Verdict == "ask" && entry.Kind != DNS || entry.Kind == Tool && entry.Verdict == "allow" || entry.Verdict == "kill" && !entry.DryRun {
		return false
	}
	refused := entry.Verdict != "allow"
	seen := a.seen[entry.Decision]
	switch {
	case seen != nil && seen.written >= maxRepeats:
	case refused && a.spent[entry.Session] >= refusalBurst:
		// Only what the client cannot vary is left, so a flood makes few records.
		entry.Decision = Decision{
			Session: entry.Session, Kind: entry.Kind, Verdict: entry.Verdict,
			Rule: entry.Rule, Reason: entry.Reason, DryRun: entry.DryRun,
		}
		seen = a.seen[entry.Decision]
		if seen == nil {
			seen = new(repeats)
			a.seen[entry.Decision] = seen
		}
	default:
		if refused {
			a.spent[entry.Session]++
		}
		if seen != nil {
			seen.written++
		} else if len(a.seen) < maxTracked {
			a.seen[entry.Decision] = &repeats{written: 1}
		}
		return false
	}
	if seen.held == nil {
		seen.held = &Entry{Decision: entry.Decision}
		a.order = append(a.order, seen.held)
	}
	total := seen.held
	total.Count += max(1, entry.Count)
	total.BytesOut += entry.BytesOut
	total.BytesIn += entry.BytesIn
	return true
}

// release ends a window, and returns what was counted in it.
func (a *aggregator) release() []*Entry {
	totals := a.order
	a.order = nil
	clear(a.seen)
	for session := range a.spent {
		a.spent[session] -= refusalsPerWindow
		if a.spent[session] <= 0 {
			delete(a.spent, session)
		}
	}
	return totals
}
