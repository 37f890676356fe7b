package session

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"postern/rules"
)

// SetPolicy puts a new policy in force, and cuts the flows that it no longer
// allows. It returns how many. A flow that would now be killed is only cut: its
// client did nothing that was forbidden at the time.
func (s *Session) SetPolicy(policy *rules.Policy) (revoked int) {
	s.policy.Store(policy)
	s.desk.review(s)
	flows := s.snapshot()
	for _, f := range flows {
		f.recount()
	}
	// The outer halves go first: each has the record, and would not outlive its inner half.
	for _, inner := range []bool{false, true} {
		for _, f := range flows {
			if f.client.Load() == inner && f.review() {
				revoked++
			}
		}
	}
	return revoked
}

func (s *Session) snapshot() []*Flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.flows))
}

// Judged notes the latest decision on the flow, for a later policy to review.
func (f *Flow) Judged(e Event) {
	f.mu.Lock()
	f.judged = e
	f.mu.Unlock()
	if e.policy != f.session.Policy() { // the policy has changed since
		f.review()
	}
}

// leadsOut is false for a connection to the explicit proxy that is not a tunnel.
// That can stay through a kill, to be told why its requests fail.
func (f *Flow) leadsOut() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.judged.Verdict == rules.Allow
}

// review reports whether it cut a flow that had reached the outside.
func (f *Flow) review() bool {
	f.mu.Lock()
	old, s := f.judged, f.session
	f.mu.Unlock()
	if old.policy == nil || old.Verdict != rules.Allow || f.ctx.Err() != nil {
		return false
	}
	e := s.Judge(old.Flow)
	switch {
	case old.Inbound:
		e = s.JudgeInbound(old.Flow)
	case e.Verdict == rules.Allow && !old.Name.IsValid() && (old.Forwarded || !old.policy.RefusesByName()):
		// Nobody read its name, so it may be any that is pinned to the address.
		e = s.JudgePinned(old.Flow, false)
	}
	// What began unread cannot be read from the middle.
	if e.Verdict == rules.Allow && e.Inspect <= old.Inspect {
		return false
	}
	f.Cut()
	if f.client.Load() {
		return false // its other half has the record
	}
	e.Decision, e.Forwarded = rules.Decision{Rule: e.Rule, Reason: ReasonRevoked}, old.Forwarded
	s.Record(e)
	return true
}

// Idle reports whether the session holds no socket, and has spent nothing that still counts.
func (s *Session) Idle() bool { return len(s.snapshot()) == 0 && s.ledger.Blank() }

// Live describes a flow that has reached the outside.
type Live struct {
	Event
	Session *Session
	ID      string
	Opened  time.Time
	Out, In int64
	Cut     func()
}

// Flows lists the session's live flows, the oldest first.
func (s *Session) Flows() []Live {
	flows := s.snapshot()
	slices.SortFunc(flows, func(a, b *Flow) int { return cmp.Compare(a.number, b.number) })
	var list []Live
	for _, child := range s.Children() {
		list = append(list, child.Flows()...)
	}
	for _, f := range flows {
		f.mu.Lock()
		if f.admitted != nil && f.ctx.Err() == nil {
			list = append(list, Live{*f.admitted, s, fmt.Sprint(s.ID(), "/", f.number), f.opened, f.Out.Load(), f.In.Load(), f.Cut})
		}
		f.mu.Unlock()
	}
	return list
}
