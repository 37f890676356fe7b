package session

import (
	"net/netip"
	"slices"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/reason"
	"postern/rules"
)

// Foresee gives the plans that a visit would meet if the client made it now: with its pins,
// approvals, taints and budgets, and its quarantine. It records and spends nothing.
func (s *Session) Foresee(v judge.Visit) []judge.Plan {
	v.Pinned = s.pins.names(v.Address)
	if s.config.PeerAt != nil && v.Address != (netip.Addr{}) {
		v.To = s.config.PeerAt(v.Address)
	}
	steps := s.judge().Follow(v)
	for i, p := range steps {
		e := Event{Kind: audit.Flow, Plan: p}
		switch {
		case p.Question.Way == judge.Lookup:
			e.Kind = audit.DNS
		case p.Question.Request != nil:
			e.Kind = audit.HTTP
		}
		switch {
		case s.Killed() != nil:
			e.Decision = rules.Decision{Reason: reason.Killed}
		case p.Verdict == rules.Allow:
			price := s.price(&e)
			e.Decision = s.overrun(&e, s.ledger.Lacks(price.limits, price.cost))
		}
		if e.Decision != p.Decision {
			e.Carry = judge.Refuse
			return append(slices.Clip(steps[:i]), e.Plan)
		}
	}
	return steps
}
