package budget

import (
	"errors"
	"maps"
	"slices"
	"time"
)

// Stored is a ledger as a gateway keeps it between two runs. Open flows are not part of it.
type Stored struct {
	Key      []byte                   `json:"key"`
	Accounts map[string]storedAccount `json:"accounts,omitempty"`
	// The rest is the measure of DNS tunnelling.
	Window  time.Duration           `json:"tunnelling_window,omitempty"`
	Domains map[string][]storedSpan `json:"domains,omitempty"`
	Seen    []uint64                `json:"seen,omitempty"`
	Earlier []uint64                `json:"earlier,omitempty"`
}

type storedAccount struct {
	Window   time.Duration        `json:"window"`
	Bytes    []storedSpan         `json:"bytes,omitempty"`
	Requests []storedSpan         `json:"requests,omitempty"`
	Flows    []storedSpan         `json:"flows,omitempty"`
	Names    map[uint64]time.Time `json:"names,omitempty"`
}

type storedSpan struct {
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
	Amount int64     `json:"amount"`
}

// Store copies all that the ledger knows.
func (l *Ledger) Store() *Stored {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &l.tunnels
	s := &Stored{
		Key: slices.Clone(l.key[:]), Accounts: map[string]storedAccount{}, Window: t.window, Domains: map[string][]storedSpan{},
		Seen: slices.Collect(maps.Keys(t.seen)), Earlier: slices.Collect(maps.Keys(t.earlier)),
	}
	for name, a := range l.accounts {
		s.Accounts[name] = storedAccount{a.window, a.meters[Bytes].store(), a.meters[Requests].store(), a.meters[Flows].store(), maps.Clone(a.names)}
	}
	for name, d := range t.domains {
		s.Domains[name] = d.store()
	}
	return s
}

// Restore gives a ledger that has not been used what another has stored.
func (l *Ledger) Restore(s *Stored) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if copy(l.key[:], s.Key) != len(l.key) {
		return errors.New("a budget has no key")
	}
	for name, stored := range s.Accounts {
		a := &account{window: stored.Window, names: map[uint64]time.Time{}}
		a.meters = [...]meter{Bytes: restoreMeter(stored.Bytes), Requests: restoreMeter(stored.Requests), Flows: restoreMeter(stored.Flows)}
		maps.Copy(a.names, stored.Names)
		l.accounts[name] = a
	}
	t := &l.tunnels
	t.window, t.seen, t.earlier = s.Window, setOf(s.Seen), setOf(s.Earlier)
	for name, spans := range s.Domains {
		t.domains[name] = &domain{meter: restoreMeter(spans)}
	}
	return nil
}

func (m *meter) store() (spans []storedSpan) {
	for _, s := range m.spans {
		spans = append(spans, storedSpan{s.first, s.last, s.amount})
	}
	return spans
}

func restoreMeter(spans []storedSpan) (m meter) {
	for _, s := range spans {
		m.spans, m.total = append(m.spans, span{s.First, s.Last, s.Amount}), m.total+s.Amount
	}
	return m
}

func setOf(hashes []uint64) map[uint64]struct{} {
	set := make(map[uint64]struct{}, len(hashes))
	for _, h := range hashes {
		set[h] = struct{}{}
	}
	return set
}
