package judge

import (
	"slices"

	"postern/internal/lang/budget"
	"postern/internal/reason"
	"postern/rules"
)

// destination judges what is known before the client has sent a byte.
func (j Judge) destination(p *Plan) {
	q := &p.Question
	p.Decision, p.Carry = j.decide(q, p.Flow), Relay
	switch {
	case q.Way == Inbound:
		p.Carry = Forward
	case q.Way == HostPort && p.Inspect == rules.InspectAll:
		p.Carry = ReadFirst
	case q.Way != Direct && q.Way != Proxied && q.Way != Lookup:
	case q.Way != Lookup && !q.Name.IsValid():
		j.address(p)
	default:
		if p.lacksOnlyARule() {
			j.monitor(p)
		}
		if q.Protocol == rules.TCP { // it must not state another name than it asked for
			p.Carry = Peek
		}
	}
}

// address judges a flow that has only an address, and so could mean any name that is pinned there.
func (j Judge) address(p *Plan) {
	byAddress, willState := p.Verdict == rules.Allow && p.Reason != rules.ReasonLearning, StatesName(p.Flow)
	j.weighPinned(p, willState)
	if p.lacksOnlyARule() { // it is carried as an address rule's would be, but its name is worth reading
		j.monitor(p)
		byAddress = true
	}
	switch {
	case p.Verdict != rules.Allow:
	case p.Monitored() && willState:
		p.Carry = Peek
	case p.Protocol != rules.TCP && byAddress:
		p.Carry = Forward
	case p.Protocol != rules.TCP:
	case willState && p.Name.IsValid() && p.Question.Way == Proxied: // it could have given the proxy that name
		j.refuseNameless(p, reason.NameRequired)
	case willState && p.Name.IsValid():
		p.Carry = ReadFirst
	case !byAddress:
		p.Carry = Peek
	case p.Inspect != rules.InspectNone, willState && (j.Policy.RefusesByName() || j.countsRequests(p)):
		// A name that it states can undo the address rule. If it states none, that rule stands.
		p.Carry, p.Inspect = Peek, rules.InspectNone
	case j.Policy.ParentProxy(p.Address) == nil:
		p.Carry = Forward
	}
}

// weighPinned moves a nameless plan to the pinned name with the worst outcome. If the
// flow is going to state which it means, one that is allowed is enough for now.
func (j Judge) weighPinned(p *Plan, willState bool) {
	q, byAddress := &p.Question, p.Verdict == rules.Allow
	for _, name := range slices.Backward(j.meanings(q)) {
		if willState && p.Verdict == rules.Allow {
			return
		}
		d := j.decide(q, q.flow(name))
		worse := weight(d, byAddress) - weight(p.Decision, byAddress)
		if d.Reason == rules.ReasonTainted && p.Verdict == rules.Ask && j.Policy.IsOffered(p.Rule) { // --ask offers nothing that a taint has shut
			worse = 1
		}
		if worse > 0 || worse == 0 && !p.Name.IsValid() || willState && d.Verdict == rules.Allow {
			p.Name, p.Decision = name, d
		}
	}
}

// weight follows the policy's own order of precedence. At an address that is allowed, a
// name's QUIC is refused only because its requests could not be read, which counts as a deny.
func weight(d rules.Decision, addressAllowed bool) int {
	switch {
	case d.Forbids() && d.Verdict == rules.Kill:
		return 8
	case d.Forbids():
		return 7
	case d.Reason == rules.ReasonQUIC && addressAllowed:
		return 6
	case d.Verdict == rules.Allow:
		return 3 + int(d.Inspect)
	case d.Verdict == rules.Ask:
		return 2
	case d.Reason == rules.ReasonQUIC, d.Reason == rules.ReasonExpired, d.Reason == rules.ReasonTainted:
		return 1
	}
	return 0
}

// refuseNameless refuses a flow that no name vouches for. It trips what its address alone would.
func (j Judge) refuseNameless(p *Plan, why rules.Reason) {
	j.decideAs(p, rules.Name{}, false)
	if p.lacksOnlyARule() {
		p.Decision = rules.Decision{}
	}
	p.refuse(why)
}

// Limits lists the budgets that an allowed plan counts against. Until the client states a name, those of every pinned one count.
func (j Judge) Limits(p *Plan) []*budget.Limit {
	if !j.Policy.Limited() || p.Question.Way == Inbound || p.Question.Way == Published {
		return nil
	}
	f := p.Flow
	limits := j.Policy.AppendLimits(nil, f)
	if f.Name.IsValid() && !f.Unpinned && (p.Question.Request != nil || StatesName(f)) {
		return limits
	}
	for _, name := range slices.Backward(j.distinct(&p.Question)) {
		f.Name, f.Unpinned = name, false
		limits = j.Policy.AppendLimits(limits, f)
	}
	return limits
}

func (j Judge) countsRequests(p *Plan) bool {
	return slices.ContainsFunc(j.Limits(p), func(l *budget.Limit) bool { return l.Most[budget.Requests] > 0 })
}
