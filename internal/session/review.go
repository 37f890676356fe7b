package session

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"postern/internal/reason"
	"postern/rules"
)

// SetPolicy puts a new policy in force, and cuts the flows that it no longer
// allows. It returns how many. A flow that would now be killed is only cut: its
// client did nothing that was forbidden at the time.
func (s *Session) SetPolicy(policy *rules.Policy) (revoked int) {
	s.adopt(cmp.Or(policy, new(rules.Policy)))
	return s.review()
}

// Review judges every live flow again, those of tool calls too, after something other than the policy has changed.
func (s *Session) Review() (revoked int) {
	for _, child := range s.Children() {
		revoked += child.review()
	}
	return revoked + s.review()
}

func (s *Session) review() (revoked int) {
	s.approvals.review(s)
	flows := s.snapshot()
	for _, f := range flows {
		f.recount()
	}
	// A flow's outer half has its record, and would not outlive a request on it or its inner half.
	var outer, requests, inner []*Flow
	for _, f := range flows {
		switch {
		case f.client.Load():
			inner = append(inner, f)
		case f.latest().Question.Request != nil:
			requests = append(requests, f)
		default:
			outer = append(outer, f)
		}
	}
	for _, f := range slices.Concat(outer, requests, inner) {
		if f.review() {
			revoked++
		}
	}
	return revoked
}

func (s *Session) snapshot() []*Flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Flow, 0, len(s.flows)), maps.Keys(s.flows))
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

func (f *Flow) isUnderWay() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.admitted != nil || f.judged.Question.Request != nil
}

func (f *Flow) latest() Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.judged
}

// review asks the flow's question again, and reports whether it cut something that had reached the outside.
func (f *Flow) review() bool {
	e, s := f.latest(), f.session
	if e.policy == nil || e.Verdict != rules.Allow || f.ctx.Err() != nil {
		return false
	}
	j := s.judge()
	s.refresh(j, &e.Question)
	now, stands := j.Review(e.Plan)
	// After a reload, or an operator's untaint, its answer could come with no taint in force.
	untainted := !s.taints.now.Load().names.Covers(now.Taints) && f.isUnderWay()
	if stands && !untainted {
		return false
	}
	f.Cut()

	connection := e.Question
	connection.Request = nil
	if f.client.Load() || e.Question.Request != nil && s.Judge(connection).Verdict != rules.Allow {
		return false // the outer half has the record
	}
	e.Flow, e.Decision, e.Detail = now.Flow, rules.Decision{Rule: now.Rule, Reason: reason.Revoked}, ""
	if now.Reason == rules.ReasonTainted {
		e.Detail = s.Cause()
	}
	s.Record(e)
	return true
}

// Idle reports whether the session holds no socket or taint, and has spent nothing that still counts.
func (s *Session) Idle() bool { return len(s.snapshot()) == 0 && s.Taints() == nil && s.ledger.Blank() }

// Live is a flow that has reached the outside, and the decision that admitted it. That must not be changed.
type Live struct {
	*Event
	flow *Flow
}

// Session is the one that holds the flow.
func (l Live) Session() *Session { return l.flow.session }

// ID names the flow to an operator.
func (l Live) ID() string { return fmt.Sprint(l.Session().ID(), "/", l.flow.number) }

// Opened is when the flow began.
func (l Live) Opened() time.Time { return l.flow.opened }

// Bytes counts what the flow has sent and received.
func (l Live) Bytes() (out, in int64) { return l.flow.Out.Load(), l.flow.In.Load() }

// Cut resets the flow.
func (l Live) Cut() { l.flow.Cut() }

// Flows lists the session's live flows, in no order. A gateway asks every second, so it copies little.
func (s *Session) Flows() []Live {
	flows := s.snapshot()
	list := make([]Live, 0, len(flows))
	for _, child := range s.Children() {
		list = append(list, child.Flows()...)
	}
	for _, f := range flows {
		f.mu.Lock()
		if f.admitted != nil && f.ctx.Err() == nil {
			list = append(list, Live{f.admitted, f})
		}
		f.mu.Unlock()
	}
	return list
}
