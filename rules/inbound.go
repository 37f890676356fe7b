package rules

import (
	"postern/internal/net/address"
	"postern/rules/internal/syntax"
)

// inboundRule is an allow rule whose sources are its from.
type inboundRule struct {
	*rule
	to    *prefixSet
	draft *draft
}

// DecideInbound judges a flow from f.Source into a gateway's segment.
func (p *Policy) DecideInbound(f Flow) Decision {
	refusal := Decision{Reason: ReasonNoInboundRule}
	for _, r := range p.inbound {
		if !r.sources.contains(address.Canonical(f.Source)) || r.to.limits(address.Canonical(f.Address)) || !r.covers(f.Protocol, f.Port) {
			continue
		}
		lapse := p.facts.lapse(r.rule)
		if lapse == "" {
			return Decision{Verdict: Allow, Rule: r.name, Reason: ReasonInboundRule}
		}
		if refusal.Rule == "" {
			refusal = Decision{Rule: r.name, Reason: lapse}
		}
	}
	return refusal
}

func (d *decoder) inbound(b block) {
	r := d.newDraft(b, Allow)
	d.attributes(b, attributes{
		"description": d.description,
		"expires":     func(v syntax.Value) { r.expires = d.expiry(v) },
		"from":        func(v syntax.Value) { r.sources = syntax.Some(d.Reader, v, parsePrefix) },
		"to":          func(v syntax.Value) { r.cidrs = syntax.Some(d.Reader, v, parsePrefix) },
		"ports":       func(v syntax.Value) { r.ports = syntax.Some(d.Reader, v, parsePorts) },
		"protocols":   func(v syntax.Value) { r.protocols = syntax.Some(d.Reader, v, parseProtocol) },
	})
	d.require(b, "from", "block", `say who may come in, as in from = ["192.0.2.0/24"]`)
	d.checkPorts(b, r)
	d.policy.inbound = append(d.policy.inbound, &inboundRule{r.compile(), newPrefixSet(r.cidrs), r})
}
