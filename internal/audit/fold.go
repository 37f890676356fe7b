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

// folder decides which entries are written now and which are only counted.
type folder struct {
	seen  map[Decision]int
	held  map[Decision]*Entry
	order []*Entry
	// spent is how much of refusalBurst each session has used.
	spent map[string]int
}

func newFolder() folder {
	return folder{seen: map[Decision]int{}, held: map[Decision]*Entry{}, spent: map[string]int{}}
}

// fold reports whether it has taken the entry over.
func (f *folder) fold(entry Entry) bool {
	if entry.Verdict == "" || entry.Verdict == "ask" && entry.Kind != DNS || entry.Kind == Tool && entry.Verdict == "allow" || entry.Verdict == "kill" && !entry.DryRun {
		return false
	}
	refused := entry.Verdict != "allow"
	switch repeats := f.seen[entry.Decision]; {
	case repeats >= maxRepeats:
	case refused && f.spent[entry.Session] >= refusalBurst:
		// Only what the client cannot vary is left, so a flood makes few records.
		entry.Decision = Decision{
			Session: entry.Session, Kind: entry.Kind, Verdict: entry.Verdict,
			Rule: entry.Rule, Reason: entry.Reason, DryRun: entry.DryRun,
		}
	default:
		if refused {
			f.spent[entry.Session]++
		}
		if repeats > 0 || len(f.seen) < maxTracked {
			f.seen[entry.Decision]++
		}
		return false
	}
	total := f.held[entry.Decision]
	if total == nil {
		total = &Entry{Decision: entry.Decision}
		f.held[entry.Decision], f.order = total, append(f.order, total)
	}
	total.Count += max(1, entry.Count)
	total.BytesOut += entry.BytesOut
	total.BytesIn += entry.BytesIn
	return true
}

// release ends a window, and returns what was counted in it.
func (f *folder) release() []*Entry {
	totals := f.order
	f.order = nil
	clear(f.seen)
	clear(f.held)
	for session := range f.spent {
		if f.spent[session] -= refusalsPerWindow; f.spent[session] <= 0 {
			delete(f.spent, session)
		}
	}
	return totals
}
