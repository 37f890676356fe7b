package session

import (
	"cmp"
	"net/netip"
	"slices"

	"postern/internal/audit"
	"postern/internal/lang/outline"
	"postern/rules"
)

const (
	maxRefusals     = 100
	maxRefusalPorts = 3
)

// Refused stands for refusals that differ at most in their port.
type Refused struct {
	// Event is the first of them.
	Event
	Times int
	// Ports holds the first few ports, and MorePorts says whether there were others.
	Ports           []uint16
	MorePorts       bool
	Lowest, Highest uint16
}

type refusalKey struct {
	lookup   bool
	name     string
	address  netip.Addr
	protocol rules.Protocol
	decision rules.Decision
	action   outline.Action
}

// tally keeps enough about a session's refusals to summarise them.
type tally struct {
	byKey map[refusalKey]int
	list  []Refused
	total int
	// unmatched says that something matched no rule.
	unmatched bool
}

func (t *tally) add(e Event) {
	if e.Reason == rules.ReasonServiceLookup || e.Forbids() && e.policy != nil && e.policy.Quiet(e.Rule) { // the client does without
		return
	}
	times := max(1, e.Count)
	t.total, t.unmatched = t.total+times, t.unmatched || e.Reason == rules.ReasonNoRule
	key := refusalKey{e.Kind == audit.DNS, e.ShownName(), e.Address, e.Protocol, e.Decision, e.Action}
	if e.Name.IsValid() {
		key.address = netip.Addr{}
	}
	i, known := t.byKey[key]
	if !known {
		i = len(t.list)
		if i == maxRefusals {
			return
		}
		if t.byKey == nil {
			t.byKey = map[refusalKey]int{}
		}
		t.byKey[key], t.list = i, append(t.list, Refused{Event: e, Lowest: e.Port})
	}
	r := &t.list[i]
	r.Times, r.Program = r.Times+times, cmp.Or(r.Program, e.Program)
	r.Lowest, r.Highest = min(r.Lowest, e.Port), max(r.Highest, e.Port)
	switch {
	case slices.Contains(r.Ports, e.Port):
	case len(r.Ports) < maxRefusalPorts:
		r.Ports = append(r.Ports, e.Port)
	default:
		r.MorePorts = true
	}
}

// Unmatched reports whether anything was refused because no rule allows it.
func (s *Session) Unmatched() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusals.unmatched
}

// Refusals returns the first kinds of refusal before any kill, and the number of all refusals.
func (s *Session) Refusals() (kinds []Refused, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.refusals.list), s.refusals.total
}
