package rules

import (
	"cmp"
	"slices"

	"postern/internal/net/address"
)

// Decide judges a flow, or one request of it. It allocates nothing for a flow.
func (p *Policy) Decide(f Flow) Decision {
	m := p.begin(f, false)
	p.match(&m)
	d := p.decide(&m)
	if !d.Verdict.grants() || !p.inspects {
		return d
	}
	m.inspect = m.inspect || p.IsExclusive(f)
	if d.Verdict == Allow && !m.unread {
		d.Reads = m.reads
	}
	switch {
	case f.Protocol == UDP && f.Port == httpsPort && m.inspect:
		return Decision{Reason: ReasonQUIC} // its requests could not be judged
	case f.Protocol != TCP:
	case m.inspect:
		d.Inspect = InspectAll
	case slices.ContainsFunc(p.secrets, func(s *Secret) bool { return s.Concerns(f) }):
		d.Inspect = InspectTLS
	}
	if f.Push {
		if refusal, refused := p.judgePush(f, m.allow != nil && m.allow.git); refused {
			return refusal
		}
	}
	return d
}

func (p *Policy) decide(m *match) Decision {
	f := m.Flow
	outOfScope := f.Address.IsValid() && p.scope.limits(f.Address)

	if f.Port == dnsPort && (f.Protocol == TCP || f.Protocol == UDP) {
		if m.direct == nil || outOfScope {
			return Decision{Reason: ReasonDNSPort}
		}
		m.allow = m.direct
	}
	if d, forbidden := p.forbidden(m); forbidden {
		return d
	}
	if p.tools.bars(f) {
		return p.trip(Decision{Reason: ReasonModelServer}, onUnexpectedEgress, f.Source)
	}
	if m.allow != nil && !outOfScope {
		return Decision{Verdict: Allow, Rule: m.allow.name, Reason: ReasonAllowRule}
	}
	if m.ask != nil && !outOfScope && !m.actionMissed { // an approval is for a path, and would cover every ref or tool there
		return m.asked()
	}
	if (m.lapsed != nil || m.actionMissed) && !outOfScope {
		return m.refusal()
	}
	if d, decided := p.learns(m); decided && !outOfScope {
		return d
	}
	if reason := p.harmless(f); reason != "" {
		return Decision{Reason: reason}
	}

	d := m.refusal()
	if outOfScope {
		d = Decision{Reason: ReasonOutOfScope}
	}
	d = p.trip(d, onUnexpectedEgress, f.Source)
	if !f.Address.IsValid() && (d.Verdict != Kill || d.DryRun) {
		// An unresolved name needs a lookup, which has a switch of its own.
		if lookup := p.DecideLookup(f); lookup.Verdict == Kill {
			return lookup
		}
	}
	return d
}

// DecideLookup judges a lookup of f.Name or, if f.Address is set, that address
// as an answer to it. Port and protocol play no part. It allocates nothing.
func (p *Policy) DecideLookup(f Flow) Decision {
	f.Source = address.Canonical(f.Source)
	if !f.Name.IsValid() {
		return p.trip(Decision{Reason: ReasonNoRule}, onOutboundDNS, f.Source)
	}
	d := p.decideName(Flow{Source: f.Source, Name: f.Name})
	if !d.Verdict.grants() || d.Reason == ReasonLocal || !f.Address.IsValid() {
		return d
	}
	// The scope is left to the flow, so that an attempt to leave it shows as one.
	m := p.begin(f, true)
	p.match(&m)
	if refusal, forbidden := p.forbidden(&m); forbidden {
		return refusal
	}
	if m.allow == nil && m.ask == nil && d.Reason != ReasonZone {
		if learned, decided := p.learns(&m); decided {
			return learned
		}
		return m.refusal()
	}
	return d
}

func (p *Policy) decideName(f Flow) Decision {
	zone := p.Zone(f.Name)
	reverse := f.Name.within("in-addr.arpa") || f.Name.within("ip6.arpa")
	if zone == nil && (reverse || f.Name.within("localhost")) {
		return Decision{Verdict: Allow, Reason: ReasonLocal}
	}
	m := p.begin(f, true)
	p.match(&m)
	switch d, forbidden := p.forbidden(&m); {
	case forbidden && reverse:
		d.Verdict, d.DryRun = Deny, false
		return d
	case forbidden:
		return d
	case m.allow != nil && zone == nil:
		return Decision{Verdict: Allow, Rule: m.allow.name, Reason: ReasonAllowRule}
	case zone != nil:
		return Decision{Verdict: Allow, Rule: zone.Name.text, Reason: ReasonZone}
	case m.ask != nil:
		return m.asked()
	case m.lapsed != nil:
		return m.refusal()
	}
	f.Name = f.Name.serviceHost()
	if f.Name.IsValid() && p.decideName(f).isProvidedFor() {
		return Decision{Reason: ReasonServiceLookup}
	}
	if d, decided := p.learns(&m); decided {
		return d
	}
	return p.trip(m.refusal(), onOutboundDNS, f.Source)
}

func (p *Policy) forbidden(m *match) (d Decision, forbidden bool) {
	switch {
	case m.kill != nil:
		d = Decision{Verdict: Kill, Rule: m.kill.name, Reason: ReasonKillRule, DryRun: p.isDryRun(m.Source)}
	case m.deny != nil:
		d = Decision{Rule: m.deny.name, Reason: ReasonDenyRule}
	default:
		return d, false
	}
	if cmp.Or(m.kill, m.deny).tainting.If != "" {
		d.Reason, d.ifTainted = ReasonTainted, true
	}
	return d, true
}

// harmless names the unmatched traffic that ordinary programs send unasked,
// which must not end a session.
func (p *Policy) harmless(f Flow) Reason {
	if f.Protocol != TCP && (address.IsGroup(f.Address) || f.Address.IsLinkLocalUnicast()) {
		return ReasonLinkLocal
	}
	if f.Protocol == UDP && f.Port == httpsPort {
		f.Protocol = TCP
		if p.Decide(f).isProvidedFor() {
			return ReasonQUIC
		}
	}
	return ""
}
