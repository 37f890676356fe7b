package rules

import (
	"net/netip"
	"slices"

	"postern/internal/lang/budget"
	"postern/internal/lang/outline"
)

// ReasonLimitExceeded is the reason for a refusal by a limits block.
const ReasonLimitExceeded Reason = "limit_exceeded"

type limit struct {
	budget.Limit
	audience
}

// limits holds the blocks that bound a whole session. The others are in their rules.
type limits struct {
	session []*limit
	inRules bool
}

// Limited reports whether the policy has any limits block that bounds traffic.
func (p *Policy) Limited() bool { return p.limits.inRules || len(p.limits.session) > 0 }

// AppendLimits adds to a list the limits that an allowed flow counts against: the
// session's, and those of every allow rule that admits it, not only of the one that
// is reported. A flow with no protocol is a lookup. Their type is internal, and no promise.
func (p *Policy) AppendLimits(list []*budget.Limit, f Flow) []*budget.Limit {
	blank := p.begin(f, f.Protocol == 0)
	add := func(limits []*limit) {
		for _, l := range limits {
			if !l.excludes(blank.who) && !slices.Contains(list, &l.Limit) {
				list = append(list, &l.Limit)
			}
		}
	}
	add(p.limits.session)
	if !p.limits.inRules {
		return list
	}
	// Each rule is put to the matcher alone, so that none can hide another.
	try := func(listed []*rule, test func(*match, []*rule)) {
		for i, r := range listed {
			if r.limits != nil {
				m := blank
				test(&m, listed[i:i+1])
				if m.allow != nil || m.lapsed != nil {
					add(r.limits)
				}
			}
		}
	}
	for entry := p.addresses.find(blank.Address); entry != nil; entry = entry.wider {
		try(entry.rules, func(m *match, one []*rule) { m.byAddress(&addressEntry{bits: entry.bits, rules: one}, blank.Address) })
	}
	p.names.covering(f.Name, func(entry outline.Pattern, listed []*rule) {
		try(listed, func(m *match, one []*rule) { m.byName(entry, one) })
	})
	return list
}

// DecideExceeded gives the decision for a client that has run out of a resource.
func (p *Policy) DecideExceeded(l *budget.Limit, r budget.Resource, source netip.Addr) Decision {
	return p.refuse(l.Name+"."+r.String(), ReasonLimitExceeded, l.Kill, source)
}
