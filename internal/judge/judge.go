// Package judge turns a policy, and what is known about a lookup, a flow or a request, into
// a plan. The data path, reload and the review commands all ask it, and only carry out its
// answer. It must never use a lock, a socket, the clock or the log.
//
// A flow is judged in up to three steps, and the first that does not allow it decides:
// its destination (destination.go), its opening (opening.go) and a request (request.go).
package judge

import (
	"fmt"

	"postern/internal/reason"
	"postern/rules"
)

// Judge is a policy, and what operators have approved for one session.
type Judge struct {
	Policy *rules.Policy
	// Approvals is nil if there are none.
	Approvals Approver
}

// Ask gives the plan for a question.
func (j Judge) Ask(q Question) Plan {
	p := Plan{Question: q, Flow: q.flow(q.Name)}
	j.destination(&p)
	if p.Verdict == rules.Allow && q.Opening != Unread {
		j.opening(&p)
	}
	if p.Verdict == rules.Allow && q.Request != nil {
		j.request(&p)
	}
	if p.Verdict == rules.Kill && !p.Forbids() {
		j.spare(&p)
	}
	if p.Passes() {
		j.taint(&p)
	}
	switch {
	case p.Verdict == rules.Ask:
		p.Carry = Hold
	case j.needsAddress(&p):
		p.Carry = Resolve
	case p.Verdict != rules.Allow:
		p.Carry = Refuse
	}
	return p
}

// needsAddress is true of an unresolved name that is allowed, or that an address rule could yet admit.
// No other name is looked up for a flow.
func (j Judge) needsAddress(p *Plan) bool {
	switch {
	case p.Address.IsValid() || !p.Name.IsValid() || p.Protocol == 0 || p.Forbids():
		return false
	case p.Verdict == rules.Allow:
		return true
	}
	lookup := Question{Way: Lookup, Source: p.Source, Name: p.Name, Monitored: p.Question.Monitored}
	return j.Policy.AllowsAddressesOn(p.Protocol, p.Port) && j.Ask(lookup).Verdict == rules.Allow
}

// decide puts one flow to the rules that its way is subject to.
func (j Judge) decide(q *Question, f rules.Flow) rules.Decision {
	switch q.Way {
	case Lookup:
		return j.approve(j.Policy.DecideLookup(f), f)
	case Alias: // it needs no allow rule of its own
		if d := j.Policy.DecideLookup(f); d.Forbids() {
			return d
		}
		return rules.Decision{Verdict: rules.Allow}
	case Inbound:
		return j.enter(q, f)
	case Published:
		return byFlag("--publish", f.Port, reason.Publish)
	case HostPort:
		d := j.Policy.DecideHostPort(f)
		if q.Flagged && d.Reason != rules.ReasonTainted && (d.Verdict != rules.Allow || d.Inspect != rules.InspectNone) {
			return byFlag("--host-port", f.Port, rules.ReasonHostPort)
		}
		return d
	}
	return j.pass(q, f, j.approve(j.Policy.Decide(f), f))
}

// pass holds an allowed flow from one client to another to the rules for entering the segment too.
func (j Judge) pass(q *Question, f rules.Flow, d rules.Decision) rules.Decision {
	if d.Verdict == rules.Allow && q.ToClient && !q.Own {
		if entry := j.enter(q, f); entry.Reason != rules.ReasonInboundRule {
			return entry
		}
	}
	return d
}

func byFlag(flag string, port uint16, why rules.Reason) rules.Decision {
	return rules.Decision{Verdict: rules.Allow, Rule: fmt.Sprint(flag, " ", port), Reason: why}
}

// enter judges a flow into a gateway's segment, whoever opens it.
func (j Judge) enter(q *Question, f rules.Flow) rules.Decision {
	if q.Quarantined {
		return rules.Decision{Reason: reason.Quarantined}
	}
	d := j.Policy.DecideInbound(f)
	if q.ToMonitored && d.Reason == rules.ReasonNoInboundRule {
		return rules.Decision{Verdict: rules.Allow, Rule: MonitoredInbound, Reason: reason.Monitor}
	}
	return d
}

// decideAs makes the plan that of the flow under one name, or under none.
func (j Judge) decideAs(p *Plan, name rules.Name, unpinned bool) {
	p.Flow = p.Question.flow(name)
	p.Unpinned = unpinned
	p.Decision = j.decide(&p.Question, p.Flow)
}
