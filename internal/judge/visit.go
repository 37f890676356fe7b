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
	// Pinned holds the names that it was given the same address for earlier.
	Pinned []rules.Name
}

type approveAll struct{}

func (approveAll) Approved(Approval) bool { return true }

// Follow asks what the data path would ask on a visit, and returns each plan in turn. Where
// one holds the flow, it goes on as if an operator had approved. It stops at a refusal.
func (j Judge) Follow(v Visit) (steps []Plan) {
	ask := func(q Question) Plan {
		p := j.Ask(q)
		if p.Carry == Hold && q.Way != Lookup {
			steps = append(steps, p)
			j.Approvals = approveAll{}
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
		if found.Passes() && v.Address.IsValid() && (found.Verdict == rules.Allow || v.Protocol == 0) { // or it is given a stand-in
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
	if p.Verdict == rules.Allow && v.Protocol == rules.TCP && v.Opening != Unread && p.Carry != Forward && p.Carry != Relay {
		q.Opening = v.Opening
		if v.Opening == TLS || v.Opening == HTTP {
			q.Host = Host{Name: v.Name}
		}
		p = ask(q)
	}
	if p.Verdict == rules.Allow && request != nil && (q.Opening == HTTP || p.Carry == Inspect) {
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
