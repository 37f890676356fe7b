package session

import (
	"net/netip"
	"time"

	"postern/rules"
)

// view gives a policy as it holds for this session, now.
func (s *Session) view(policy *rules.Policy) *rules.Policy {
	if policy == nil {
		policy = new(rules.Policy)
	}
	if s.config.Client != nil {
		policy = policy.For(s.config.Client(policy))
	}
	return policy.At(time.Now())
}

// Expire ends the rules whose time has come, and cuts the flows that rested on them.
func (s *Session) Expire(now time.Time) {
	for _, child := range s.Children() {
		child.Expire(now)
	}
	// A policy that comes in between has had the time already.
	if before := s.Policy(); before.At(now) != before && s.policy.CompareAndSwap(before, before.At(now)) {
		s.review()
	}
}

// Monitored reports whether the session's client, at that address, is only being watched.
func (s *Session) Monitored(source netip.Addr) bool {
	return s.config.Monitor || s.config.Gateway && s.Policy().Speaker(source).Monitor
}
