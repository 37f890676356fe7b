package rules

import (
	"net/netip"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
)

// match collects the rules that bear on one flow or lookup.
type match struct {
	Flow
	facts *facts
	who   who
	// lookup asks about every port and protocol at once: one allow is enough,
	// and only a total deny or kill counts.
	lookup bool
	class  address.Class
	// inner is the IPv4 address that a translator would deliver the flow to, if any.
	inner netip.Addr

	allow, ask, deny, kill *rule
	direct                 *rule // an allow with direct_dns
	near                   *rule // an allow that failed only on where the flow leads
	nearReason             Reason
	lapsed                 *rule // an allow or ask that would admit the flow, but for the facts
	offer                  *rule // an ask that --ask stands for
	// inspect says that some rule needs the flow's requests read.
	inspect bool
	// reads is what some allow needs a request's body read as, and unread says that another admits it whatever it holds.
	reads  outline.Payload
	unread bool
	// actionMissed says that near lacks only what the body asks for.
	actionMissed bool
}

// begin makes a match that has met no rule yet.
func (p *Policy) begin(f Flow, lookup bool) match {
	m := match{Flow: f, facts: &p.facts, who: p.who(f.Source), lookup: lookup}
	m.Address, m.Source = address.Canonical(f.Address), m.who.source
	if m.Address.IsValid() {
		m.class = address.Classify(m.Address, m.Own)
		m.inner, _ = address.Embedded(m.Address)
	}
	return m
}

func (p *Policy) match(m *match) {
	m.byAddress(p.addresses.find(m.Address), m.Address)
	m.byAddress(p.addresses.find(m.inner), m.inner)
	p.names.covering(m.Name, m.byName)
	if m.offer != nil && !m.isTainted(m.lapsed) {
		m.ask = first(m.ask, m.offer)
	}
}

func (m *match) isTainted(r *rule) bool { return r != nil && m.facts.lapse(r) == ReasonTainted }

// excepted reports whether a rule leaves out a, which is the flow's address or the one inside it.
func (m *match) excepted(r *rule, a netip.Addr) bool {
	return r.exceptCIDRs.contains(a) || m.inner.IsValid() && r.verdict.grants() && r.exceptCIDRs.contains(m.inner)
}

func (m *match) applies(r *rule) bool {
	switch {
	case r.excludes(m.who):
		return false
	case m.lookup:
		return r.verdict.grants() || r.total
	default:
		return r.covers(m.Protocol, m.Port)
	}
}

func (m *match) byAddress(entry *addressEntry, a netip.Addr) {
	for ; entry != nil; entry = entry.wider {
		for _, r := range entry.rules {
			switch {
			case !m.applies(r) || m.excepted(r, a):
			case !r.verdict.grants():
				m.take(r)
			case a != m.Address: // an embedded address refuses, but never admits
			case entry.bits < m.class.MinBits:
				m.miss(r, ReasonGuardedAddress)
			default:
				m.take(r)
			}
		}
	}
}

func (m *match) byName(_ outline.Pattern, listed []*rule) {
	for _, r := range listed {
		if !m.applies(r) || r.exceptDomains.contains(m.Name) {
			continue
		}
		if reason := m.obstacle(r); reason != "" {
			m.miss(r, reason)
			continue
		}
		m.inspect = m.inspect || r.inspect
		switch {
		case r.requests == nil || m.takesRequest(r):
			m.take(r)
		case r.verdict != Allow:
		case m.Action != "" && anyMatches(r.requests, m.Method, m.Path, ""):
			if !m.actionMissed || r.rank < m.near.rank {
				m.near, m.nearReason, m.actionMissed = r, notAllowed(m.Action), true
			}
		default:
			m.miss(r, ReasonRequestNotAllowed)
		}
	}
}

// obstacle says why a rule that lists the flow's name does not admit its address.
func (m *match) obstacle(r *rule) Reason {
	switch {
	case !r.verdict.grants():
		return ""
	case !m.Address.IsValid() && r.beyondScope:
		return ReasonOutOfScope
	case !m.Address.IsValid():
		return ""
	case m.Unpinned:
		return ReasonNameMismatch
	case r.resolvesTo == nil && !m.class.Public:
		return ReasonPrivateAddress
	case r.resolvesTo == nil:
		return ""
	}
	switch bits := r.resolvesTo.narrowest(m.Address); {
	case bits < 0:
		return ReasonOutsideResolvesTo
	case bits < m.class.MinBits:
		return ReasonGuardedAddress
	}
	return ""
}

func (m *match) take(r *rule) {
	if m.facts.lapse(r) != "" {
		// A taint comes before an expiry, since a person may be asked about that.
		if is, was := m.isTainted(r), m.isTainted(m.lapsed); is && !was {
			m.lapsed = r
		} else if is == was {
			m.lapsed = first(m.lapsed, r)
		}
		return
	}
	switch {
	case r.tainting.If != "" && !r.tainting.If.Meets(m.facts.taints):
	case r.verdict == Kill:
		m.kill = plainest(m.kill, r)
	case r.verdict == Deny:
		m.deny = plainest(m.deny, r)
	case r.offered:
		m.offer = first(m.offer, r)
	case r.verdict == Ask:
		m.ask = first(m.ask, r)
	default:
		m.allow = first(m.allow, r)
		reads := payloadOf(r.requests, m.Method, m.Path)
		m.reads, m.unread = max(m.reads, reads), m.unread || reads == 0
		if r.directDNS {
			m.direct = first(m.direct, r)
		}
	}
}

// miss keeps the nearest: a rule that lacks only the request, and then the first by name.
func (m *match) miss(r *rule, reason Reason) {
	is, was := reason == ReasonRequestNotAllowed, m.nearReason == ReasonRequestNotAllowed
	if !m.actionMissed && (is && !was || is == was && first(m.near, r) != m.near) {
		m.near, m.nearReason = r, reason
	}
}

func (m *match) asked() Decision {
	return Decision{Verdict: Ask, Rule: m.ask.name, Reason: ReasonAskRule}
}

// refusal is the decision for something that no rule admits or forbids.
func (m *match) refusal() Decision {
	if m.lapsed != nil {
		return Decision{Rule: m.lapsed.name, Reason: m.facts.lapse(m.lapsed)}
	}
	if m.near != nil {
		return Decision{Rule: m.near.name, Reason: m.nearReason}
	}
	return Decision{Reason: ReasonNoRule}
}
