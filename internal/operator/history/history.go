// Package history remembers a supervisor's latest decisions for an operator. It
// sees every record of the audit log under the log's lock, so it must never
// block, grow or allocate there.
package history

import (
	"sync"
	"time"

	"postern/internal/audit"
	"postern/internal/reason"
)

const (
	maxLatest   = 512
	maxRefusals = 128
	maxKills    = 16
	// maxBefore is how many of a session's records are kept with its kill.
	maxBefore = 10
)

// History is safe for concurrent use. Its zero value is empty.
type History struct {
	mu       sync.Mutex
	latest   [maxLatest]audit.Record
	refusals [maxRefusals]audit.Record
	kills    [maxKills]kill
	// These count what each ring was ever given.
	nLatest, nRefusals, nKills int

	top    top
	counts [3]counts
}

type kill struct {
	record audit.Record
	before [maxBefore]audit.Record
	n      int
}

// Kill is a kill, and what its session did just before, the latest first.
type Kill struct {
	audit.Record
	Before []audit.Record
}

// Snapshot is a copy of what is remembered. Its lists begin with the latest, or the most frequent.
type Snapshot struct {
	Refusals []audit.Record
	// Forgotten counts the records of refusals before those.
	Forgotten int
	Top       []Frequent
	Kills     []Kill
	Plots     []Plot
}

func steps() [3]time.Duration {
	return [...]time.Duration{5 * time.Second, time.Minute, 24 * time.Minute}
}

// Watch is for audit.Log.Watch.
func (h *History) Watch(r audit.Record, _ []byte) {
	// The lookup of a name under an ask rule is neither held nor let out: its flow will be.
	if r.Verdict == "" || r.Reason == string(reason.Closed) || r.Verdict == "ask" && r.Kind == audit.DNS {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r.Count = max(1, r.Count)
	for i, step := range steps() {
		h.counts[i].add(&r, step)
	}
	if r.Verdict != "allow" && r.Verdict != "ask" {
		h.refusals[h.nRefusals%maxRefusals] = r
		h.nRefusals++
		h.top.add(&r)
	}
	if killed(&r) {
		h.keepKill(&r)
	}
	h.latest[h.nLatest%maxLatest] = r
	h.nLatest++
}

func killed(r *audit.Record) bool { return r.Verdict == "kill" && !r.DryRun }

// keepKill copies the session's records now, since the other sessions go on and push them out.
func (h *History) keepKill(r *audit.Record) {
	k := &h.kills[h.nKills%maxKills]
	h.nKills++
	k.record, k.n = *r, 0
	for i := h.nLatest - 1; i >= max(0, h.nLatest-maxLatest) && k.n < maxBefore; i-- {
		if earlier := &h.latest[i%maxLatest]; earlier.Session == r.Session {
			k.before[k.n] = *earlier
			k.n++
		}
	}
}

// Snapshot has its plots end at now.
func (h *History) Snapshot(now time.Time) (s Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Refusals, s.Top = unroll(h.refusals[:], h.nRefusals), h.top.list()
	s.Forgotten = h.nRefusals - len(s.Refusals)
	for _, k := range unroll(h.kills[:], h.nKills) {
		s.Kills = append(s.Kills, Kill{k.record, k.before[:k.n]})
	}
	for i, step := range steps() {
		s.Plots = append(s.Plots, h.counts[i].plot(now, step))
	}
	return s
}

// unroll copies a ring that was given n items, the latest first.
func unroll[T any](ring []T, n int) []T {
	list := make([]T, min(n, len(ring)))
	for i := range list {
		list[i] = ring[(n-1-i)%len(ring)]
	}
	return list
}
