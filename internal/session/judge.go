package session

import (
	"net/netip"

	"postern/internal/audit"
	"postern/rules"
)

// Judge asks the policy about a flow. It records nothing.
func (s *Session) Judge(f rules.Flow) Event {
	f.Own = s.config.Own.Contains(f.Address)
	return Event{Kind: audit.Flow, Flow: f, Decision: s.Policy().Decide(f)}
}

// JudgeLookup asks the policy about a lookup or, if a is valid, about one of
// its answers. It records nothing.
func (s *Session) JudgeLookup(name rules.Name, a netip.Addr) Event {
	f := rules.Flow{Name: name, Address: a, Own: s.config.Own.Contains(a)}
	return Event{Kind: audit.DNS, Flow: f, Decision: s.Policy().DecideLookup(f)}
}

// JudgeStated judges a flow whose client has said which name it wants.
func (s *Session) JudgeStated(f rules.Flow) Event {
	f.Unpinned = !s.pins.has(f.Name, f.Address)
	return s.Judge(f)
}

// JudgePinned judges a flow that has stated no name, by its address and by every
// name pinned to that. Any of those names could be meant, so the worst outcome
// counts, unless the flow is going to say which it means: then the best does.
func (s *Session) JudgePinned(f rules.Flow, willState bool) Event {
	best := s.Judge(f)
	if willState && best.Verdict == rules.Allow {
		return best
	}
	for _, f.Name = range s.pins.names(f.Address) {
		e := s.Judge(f)
		if willState && e.Verdict == rules.Allow {
			return e
		}
		if weight(e) > weight(best) || weight(e) == weight(best) && !best.Name.IsValid() {
			best = e
		}
	}
	return best
}

// weight follows the policy's own order of precedence.
func weight(e Event) int {
	switch {
	case e.Reason == rules.ReasonKillRule:
		return 4
	case e.Reason == rules.ReasonDenyRule:
		return 3
	case e.Verdict == rules.Allow:
		return 2
	case e.Reason == rules.ReasonQUIC:
		return 1
	}
	return 0
}
