package session

import (
	"net/netip"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/net/packet"
	"postern/rules"
)

// Judge asks the policy about a flow. It records nothing.
func (s *Session) Judge(f rules.Flow) Event {
	e := s.about(audit.Flow, f)
	e.Decision = e.policy.Decide(e.Flow)
	e.Decision = s.desk.answered(e)
	if e.Verdict == rules.Allow && s.config.Entering != nil && !e.Own {
		if d, applies := s.config.Entering(e.Flow); applies && d.Verdict != rules.Allow {
			e.Decision = d
		}
	}
	if e.policy.Limited() {
		e.attempt = new(attempt)
	}
	return e
}

// JudgeInbound judges a flow from outside into the segment. It records nothing.
func (s *Session) JudgeInbound(f rules.Flow) Event {
	e := s.about(audit.Flow, f)
	e.Inbound = true
	e.Decision, _ = s.config.Entering(f)
	return e
}

// JudgeLookup asks the policy about a lookup or, if f has an address, about one
// of its answers. It records nothing.
func (s *Session) JudgeLookup(f rules.Flow) Event {
	e := s.about(audit.DNS, rules.Flow{Source: f.Source, Name: f.Name, Address: f.Address})
	e.Decision = e.policy.DecideLookup(e.Flow)
	e.Decision = s.desk.answered(e)
	return e
}

func (s *Session) about(kind audit.Kind, f rules.Flow) Event {
	f.Own = s.config.Own.Contains(f.Address)
	if !s.config.Gateway {
		f.Source = netip.Addr{}
	}
	return Event{Kind: kind, Flow: f, policy: s.Policy()}
}

// Inspector is what the session's requests are inspected with.
func (s *Session) Inspector() *inspect.Inspector { return s.config.Inspector.Load() }

// SetInspector must come before SetPolicy, so that no rule is in force without its means.
func (s *Session) SetInspector(inspector *inspect.Inspector) { s.config.Inspector.Store(inspector) }

// StatesName reports whether a flow is of the kind that names its destination at the start.
func StatesName(f rules.Flow) bool { return f.Protocol == rules.TCP && (f.Port == 80 || f.Port == 443) }

// AnswerCouldAllow reports whether a flow that is refused by its name alone might be allowed
// at an address of that name, and the name may be looked up.
func AnswerCouldAllow(policy *rules.Policy, f rules.Flow, refusal, lookup rules.Decision) bool {
	forbidden := refusal.Reason == rules.ReasonDenyRule || refusal.Reason == rules.ReasonKillRule
	return !forbidden && lookup.Verdict == rules.Allow && policy.AllowsAddressesOn(f.Protocol, f.Port)
}

// PassesUnread reports whether an address rule admits the flow, and no name that it stated could undo that.
func (s *Session) PassesUnread(f rules.Flow) bool {
	f.Name = rules.Name{}
	e := s.Judge(f)
	return e.Verdict == rules.Allow && e.Reason != rules.ReasonLearning && (!StatesName(f) || !s.countsRequests(f) && !s.Policy().RefusesByName())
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
	for f.Name = range s.pins.names(f.Address) {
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
		return 7
	case e.Reason == rules.ReasonDenyRule:
		return 6
	case e.Verdict == rules.Allow:
		return 3 + int(e.Inspect)
	case e.Verdict == rules.Ask:
		return 2
	case e.Reason == rules.ReasonQUIC:
		return 1
	}
	return 0
}

// FlowOf is the question that a packet puts to a policy.
func FlowOf(p packet.Packet) rules.Flow {
	return rules.Flow{Source: p.Source.Addr(), Address: p.Destination.Addr(), Port: p.Destination.Port(), Protocol: rules.Protocol(p.Protocol)}
}
