package judge

import (
	"net/netip"
	"slices"

	"postern/rules"
)

// Visit is what an imagined client sets out to do.
type Visit struct {
	// Flow has the address that its name, if any, is supposed to lead to. With no protocol, it is a lookup.
	rules.Flow
	// Way is Direct or Proxied, and Opening is what the client speaks. In TLS and HTTP it states its name.
	Way     Way
	Opening Opening
	// Untunnelled says that it gives its request to the explicit proxy as it is.
	Untunnelled bool
	Monitored   bool
	// Pinned holds the names that it was given the same address for earlier.
	Pinned []rules.Name
	// To is who is at the address.
	To Peer
}

// Peer is what a flow's plan depends on, if it goes to a gateway's segment.
type Peer struct{ InSegment, Quarantined, Monitored bool }

// supposed adds the approvals that a visit is supposed to get to those that there are.
type supposed struct {
	Approvals
	before Approver
}

func (s supposed) Approved(a Approval) bool {
	return s.Approvals[a] || s.before != nil && s.before.Approved(a)
}

// Follow asks what the data path would ask on a visit, and returns each plan in turn. Where
// one holds the flow, it goes on as if an operator had approved. It stops at a refusal.
func (j Judge) Follow(v Visit) (steps []Plan) {
	given := Approvals{}
	j.Approvals = supposed{given, j.Approvals}
	ask := func(q Question) Plan {
		q.Monitored = v.Monitored
		if q.Protocol != 0 && q.Address.IsValid() {
			q.ToClient, q.Quarantined, q.ToMonitored = v.To.InSegment, v.To.Quarantined, v.To.Monitored
		}
		p := j.Ask(q)
		for p.Carry == Hold && q.Way != Lookup {
			steps = append(steps, p)
			given.Add(j.Awaited(p.Flow))
			p = j.Ask(q)
		}
		steps = append(steps, p)
		return p
	}
	lookup := Question{Way: Lookup, Source: v.Source, Name: v.Name}
	answer := Question{Way: Lookup, Source: v.Source, Name: v.Name, Address: v.Address, Own: v.Own}
	q := About(v.Flow)
	request, pinned := q.Request, v.Pinned
	q.Way, q.Opening, q.Request, q.Pinned = v.Way, Unread, nil, pinned

	if v.Name.IsValid() {
		pinned = append(slices.Clip(pinned), v.Name)
		q.Address, q.Own, q.Pinned = netip.Addr{}, false, nil
	}
	if v.Name.IsValid() && v.Way == Direct {
		found := ask(lookup)
		if found.Verdict == rules.Allow && v.Address.IsValid() { // a name that is held gets a stand-in
			found = ask(answer)
			q.Name, q.Address, q.Own, q.Pinned = rules.Name{}, v.Address, v.Own, pinned
		}
		if !found.Passes() || v.Protocol == 0 {
			return steps
		}
	}

	p := ask(q)
	if p.Carry == Resolve && v.Address.IsValid() {
		if ask(lookup).Verdict != rules.Allow || ask(answer).Verdict != rules.Allow {
			return steps
		}
		q.Address, q.Own, q.Pinned = v.Address, v.Own, pinned
		p = ask(q)
	}
	switch {
	case p.Verdict != rules.Allow, v.Protocol != rules.TCP, v.Opening == Unread:
	case v.Untunnelled:
		q.Opening = HTTP
	case p.Carry != Forward && p.Carry != Relay:
		q.Opening = v.Opening
		if v.Opening == TLS || v.Opening == HTTP {
			q.Host = Host{Name: v.Name}
		}
		if v.Opening != HTTP || request == nil { // which comes with its first request
			p = ask(q)
		}
	}
	if p.Verdict == rules.Allow && request != nil && (q.Opening == HTTP || q.Opening == TLS && p.Inspect != rules.InspectNone) {
		request.Host, q.Request = q.Host, request
		ask(q)
	}
	return steps
}

// Outcome is how a visit ends: with its refusal, or else held for an operator if it was at any step, or else allowed.
func Outcome(steps []Plan) Plan {
	last := steps[len(steps)-1]
	held := slices.IndexFunc(steps, func(p Plan) bool { return p.Carry == Hold && p.Question.Way != Lookup })
	if last.Verdict == rules.Allow && held >= 0 {
		last.Verdict, last.Rule, last.Reason = rules.Ask, steps[held].Rule, steps[held].Reason
	}
	return last
}
