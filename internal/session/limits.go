package session

import (
	"slices"
	"time"

	"postern/internal/audit"
	"postern/internal/lang/budget"
	"postern/rules"
)

// gatewayWindow is the default window for a client whose session has no end in sight.
const gatewayWindow = 24 * time.Hour

func newLedger(gateway bool) *budget.Ledger {
	if gateway {
		return budget.NewLedger(gatewayWindow)
	}
	return budget.NewLedger(budget.Forever)
}

// attempt ties a judgement to the socket that was opened for it. Recording the
// judgement charges for a new flow only if there is one, and only once.
type attempt struct{ flow *Flow }

// limitsOn lists the limits that an allowed event counts against.
func (s *Session) limitsOn(e Event) []*budget.Limit {
	policy, f := s.Policy(), e.Flow
	if !policy.Limited() || e.Inbound || e.Reason == ReasonPublish {
		return nil
	}
	limits := policy.AppendLimits(nil, f)
	if stated := f.Name.IsValid() && !f.Unpinned && (e.Kind == audit.HTTP || StatesName(f)); !stated {
		// Any name that is pinned to the address could be meant.
		f.Unpinned = false
		for f.Name = range s.pins.names(f.Address) {
			limits = policy.AppendLimits(limits, f)
		}
	}
	return limits
}

func bounds(limits []*budget.Limit, r budget.Resource) bool {
	return slices.ContainsFunc(limits, func(l *budget.Limit) bool { return l.Most[r] > 0 })
}

// countsRequests reports whether a flow has to be read, for a limit on its requests.
func (s *Session) countsRequests(f rules.Flow) bool {
	return s.Policy().Limited() && bounds(s.limitsOn(s.about(audit.Flow, f)), budget.Requests)
}

// charge pays for an allowed event, and returns the decision that then stands.
func (s *Session) charge(e Event) rules.Decision {
	var cost budget.Cost
	switch policy := s.Policy(); {
	case e.Kind == audit.HTTP:
		cost.Request = true
	case e.Kind == audit.Flow && e.attempt != nil && e.attempt.flow != nil:
		cost.Flow = true
	case e.Kind == audit.DNS && policy.AsksUpstream(e.Name):
		if threshold, on := policy.Tunnelling(); on {
			if labels, domain := policy.ChosenLabels(e.Flow); labels != "" && !s.ledger.Disclose(threshold, labels, domain) {
				return policy.DecideTunnelling(e.Source)
			}
		}
		cost.Name, cost.Bytes = e.Name.String(), int64(len(e.Name.String()))
	default:
		return e.Decision
	}
	limits := s.limitsOn(e)
	if len(limits) == 0 {
		return e.Decision
	}
	if over := s.ledger.Spend(limits, cost); over.Limit != nil {
		return s.Policy().DecideExceeded(over.Limit, over.Resource, e.Source)
	}
	if cost.Flow {
		f := e.attempt.flow
		e.attempt.flow = nil
		f.mu.Lock()
		defer f.mu.Unlock()
		f.limits = limits
	}
	return e.Decision
}

// recount moves the flow to the limits that are in force for it, which are none once it has closed.
func (f *Flow) recount() {
	f.mu.Lock()
	defer f.mu.Unlock()
	var limits []*budget.Limit
	switch {
	case f.closed:
	case f.admitted == nil:
		return
	default:
		limits = f.session.limitsOn(*f.admitted)
	}
	if f.limits != nil || limits != nil {
		f.session.ledger.Move(f.limits, limits)
		f.limits = limits
	}
	if !f.closed { // a write that is under way must not find itself free
		f.meter(limits)
	}
}

func (f *Flow) meter(limits []*budget.Limit) {
	if bounds(limits, budget.Bytes) {
		f.metered.Store(new(limits))
	} else {
		f.metered.Store(nil)
	}
}

// Metered reports whether the bytes that the flow sends must be paid for.
func (f *Flow) Metered() bool { return f.metered.Load() != nil }

// Take pays for as many of n bytes of a stream as may be sent. If that is not
// all, the caller sends those, and then passes the overrun to Exceeded.
func (f *Flow) Take(n int) (granted int, over budget.Overrun) {
	limits := f.metered.Load()
	if limits == nil {
		return n, over
	}
	taken, over := f.session.ledger.Take(*limits, int64(n))
	return int(taken), over
}

// TakeWhole pays for a packet's n bytes, or records and returns the refusal to send it.
func (f *Flow) TakeWhole(n int) (refusal rules.Decision, ok bool) {
	if limits := f.metered.Load(); limits != nil && n > 0 {
		if over := f.session.ledger.Spend(*limits, budget.Cost{Bytes: int64(n)}); over.Limit != nil {
			return f.Exceeded(over), false
		}
	}
	return refusal, true
}

// Exceeded records that the flow has run into a limit, and acts on a kill.
func (f *Flow) Exceeded(over budget.Overrun) rules.Decision {
	f.mu.Lock()
	e := *f.admitted
	f.mu.Unlock()
	e.Decision = f.session.Policy().DecideExceeded(over.Limit, over.Resource, e.Source)
	return f.session.Record(e)
}
