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
	return policy.At(time.Now()).Tainted(s.Supposed(policy))
}

// adopt puts the session's view of a policy in force: of the one that is, if it is given none.
func (s *Session) adopt(policy *rules.Policy) (changed bool) {
	s.taints.viewing.Lock()
	defer s.taints.viewing.Unlock()
	before := s.Policy()
	if policy == nil && before != nil {
		policy = before.Tainted(s.Supposed(before))
	} else {
		policy = s.view(policy)
	}
	if policy == before {
		return false
	}
	s.policy.Store(policy)
	return true
}

// Refresh judges the session and its calls by the taints that it is now supposed to have.
func (s *Session) Refresh() {
	changed := s.adopt(nil)
	for _, child := range s.Children() {
		changed = child.adopt(nil) || changed
	}
	if changed || s.Taints() != nil { // approvals may have gone
		s.Review()
	}
}

// Expire ends the rules whose time has come, and cuts the flows that rested on them.
func (s *Session) Expire(now time.Time) {
	for _, child := range s.Children() {
		child.Expire(now)
	}
	s.taints.viewing.Lock()
	before := s.policy.Swap(s.Policy().At(now))
	changed := before != s.Policy()
	s.taints.viewing.Unlock()
	if changed {
		s.review()
	}
}

// Monitored reports whether the session's client, at that address, is only being watched.
func (s *Session) Monitored(source netip.Addr) bool {
	return s.config.Monitor || s.config.Gateway && s.Policy().Speaker(source).Monitor
}
