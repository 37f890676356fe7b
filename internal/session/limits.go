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

// price is what an allowed event costs, and under which limits.
type price struct {
	policy *rules.Policy
	limits []*budget.Limit
	cost   budget.Cost
}

// Priced works out once what an event costs, for one that is recorded many times under the policy in force.
func (s *Session) Priced(e Event) Event {
	e.price = new(s.price(&e))
	return e
}

func (s *Session) price(e *Event) (p price) {
	p.policy = s.Policy()
	switch {
	case e.price != nil && e.price.policy == p.policy:
		return *e.price
	case e.Kind == audit.HTTP:
		p.cost.Request = true
	case e.Kind == audit.Flow:
		p.cost.Flow = true
	case e.Kind == audit.DNS && p.policy.AsksUpstream(e.Name):
		if threshold, on := p.policy.Tunnelling(); on {
			labels, domain := p.policy.ChosenLabels(e.Flow)
			p.cost.Disclosure = budget.Disclosure{Threshold: threshold, Labels: labels, Under: domain}
		}
		p.cost.Name, p.cost.Bytes = e.Name.String(), int64(len(e.Name.String()))
	default:
		return p
	}
	p.limits = s.judge().Limits(&e.Plan)
	return p
}

// overrun is the decision that stands for an allowed event, given what has run out.
func (s *Session) overrun(e *Event, over budget.Overrun) rules.Decision {
	switch {
	case over.Tunnelling:
		return s.Policy().DecideTunnelling(e.Source)
	case over.Limit != nil:
		return s.Policy().DecideExceeded(over.Limit, over.Resource, e.Source)
	}
	return e.Decision
}

// charge pays for an allowed event, and returns the decision that then stands. A flow pays when it is opened.
func (s *Session) charge(e *Event, opened *Flow) rules.Decision {
	if e.Kind == audit.Flow && opened == nil {
		return e.Decision
	}
	p := s.price(e)
	if len(p.limits) == 0 && p.cost.Disclosure.Labels == "" {
		return e.Decision
	}
	if over := s.ledger.Spend(p.limits, p.cost); over != (budget.Overrun{}) {
		return s.overrun(e, over)
	}
	if p.cost.Flow {
		opened.mu.Lock()
		defer opened.mu.Unlock()
		opened.limits = p.limits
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
		limits = f.session.judge().Limits(&f.admitted.Plan)
	}
	if f.limits != nil || limits != nil {
		f.session.ledger.Move(f.limits, limits)
		f.limits = limits
	}
	switch {
	case f.closed: // a write that is under way must not find itself free
	case slices.ContainsFunc(limits, func(l *budget.Limit) bool { return l.Most[budget.Bytes] > 0 }):
		f.metered.Store(new(limits))
	default:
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
