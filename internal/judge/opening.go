package judge

import (
	"slices"

	"postern/internal/reason"
	"postern/rules"
)

// opening judges what a flow with an allowed destination speaks, and the name that it states.
func (j Judge) opening(p *Plan) {
	q := &p.Question
	if q.Way != HostPort {
		// What was let through for want of a rule is not held to the name that it states, unless that is forbidden.
		unruled := p.Monitored()
		j.stated(p, q.Host, q.Name, p.Carry == ReadFirst)
		if p.lacksOnlyARule() || unruled && p.Reason == rules.ReasonNameMismatch {
			j.monitor(p)
		}
	}
	p.Carry = Relay
	switch {
	case q.Way == HostPort && q.Opening != HTTP && p.Inspect == rules.InspectAll:
		p.refuse(reason.NotInspectable)
	case q.Opening == Malformed:
		p.refuse(reason.Malformed)
	case p.Verdict != rules.Allow:
	case q.Opening == TLS && p.Inspect != rules.InspectNone:
		p.Carry = Inspect
	case q.Opening == Opaque && p.Inspect == rules.InspectAll:
		p.refuse(reason.NotInspectable)
	}
}

// stated judges a flow under the host that it states. If it is bound to a name, it may state no other.
func (j Judge) stated(p *Plan, host Host, bound rules.Name, required bool) {
	switch {
	case host == Host{}, host.Address.IsValid() && host.Address == p.Address:
		if required {
			j.refuseNameless(p, reason.NameRequired)
		} else if p.Monitored() && !bound.IsValid() { // no rule for a name would admit it
			j.decideAs(p, rules.Name{}, false)
		}
	case host.Malformed != "":
		j.refuseNameless(p, reason.Malformed)
		p.BadName = host.Malformed
	case host.Address.IsValid(): // another server's, which only an address rule lets pass
		j.decideAs(p, rules.Name{}, false)
		if p.Verdict != rules.Allow {
			p.refuse(rules.ReasonNameMismatch)
		}
	case host.Name == bound: // it has been judged under that name
	case bound.IsValid():
		j.decideAs(p, host.Name, true)
		if p.Passes() {
			p.refuse(rules.ReasonNameMismatch)
		}
	default:
		j.decideAs(p, host.Name, !slices.Contains(p.Question.Pinned, host.Name))
	}
}
