package rules

import (
	"net/netip"

	"postern/internal/lang/outline"
)

// Trace puts a flow, or with no protocol a lookup, to each rule that lists its name or address or
// nearly does, with the steps that Decide takes. Its type is internal, and no promise.
func (p *Policy) Trace(f Flow) []outline.Match {
	t := tracer{policy: p, blank: p.begin(f, f.Protocol == 0), seen: map[*rule]int{}}
	t.address(t.blank.Address)
	t.address(t.blank.inner)
	p.names.covering(f.Name, t.name)
	near := func(entry outline.Pattern, listed []*rule) {
		for _, r := range listed {
			t.add(r, entry.String(), outline.MissName)
		}
	}
	if f.Name.IsValid() {
		p.names.listing(outline.Pattern{Name: f.Name.text, Below: true}, near)
		p.names.listing(outline.Pattern{Name: parent(f.Name.text)}, near)
	}
	return t.matches
}

type tracer struct {
	policy  *Policy
	blank   match
	matches []outline.Match
	seen    map[*rule]int
}

func (t *tracer) address(a netip.Addr) {
	for entry := t.policy.addresses.find(a); entry != nil; entry = entry.wider {
		for _, r := range entry.rules {
			if r.verdict.grants() && a != t.blank.Address {
				continue
			}
			m := t.blank
			m.byAddress(&addressEntry{bits: entry.bits, rules: []*rule{r}}, a)
			t.add(r, netip.PrefixFrom(a, entry.bits).Masked().String(), t.miss(&m, r, m.excepted(r, a)))
		}
	}
}

func (t *tracer) name(entry outline.Pattern, listed []*rule) {
	for i, r := range listed {
		m := t.blank
		m.byName(entry, listed[i:i+1])
		t.add(r, entry.String(), t.miss(&m, r, r.exceptDomains.contains(m.Name)))
	}
}

// add keeps one entry for each rule: the narrowest that matches, or else the narrowest.
func (t *tracer) add(r *rule, entry string, miss outline.Miss) {
	m := outline.Match{Rule: r.name, Verdict: r.verdict.String(), Entry: entry, Miss: miss}
	if i, seen := t.seen[r]; !seen {
		t.seen[r], t.matches = len(t.matches), append(t.matches, m)
	} else if miss == "" && t.matches[i].Miss != "" {
		t.matches[i] = m
	}
}

// miss names what kept m, which was shown r alone, from taking it.
func (t *tracer) miss(m *match, r *rule, excepted bool) outline.Miss {
	taken := m.allow == r || m.ask == r || m.offer == r || m.deny == r || m.kill == r
	switch {
	case taken && (m.lookup || !r.verdict.grants()):
		return ""
	case taken && m.Port == dnsPort && !r.directDNS:
		return outline.Miss(ReasonDNSPort)
	case taken && m.Address.IsValid() && t.policy.scope.limits(m.Address):
		return outline.Miss(ReasonOutOfScope)
	case taken:
		return ""
	case excepted:
		return outline.MissExcept
	case r.sources.limits(m.Source):
		return outline.MissSource
	case r.excludes(m.who):
		return outline.MissClient
	case m.lapsed == r:
		return outline.Miss(m.facts.lapse(r))
	case r.tainting.If != "" && !r.tainting.If.Meets(m.facts.taints):
		return outline.MissTaint
	case m.near == r && m.nearReason != ReasonRequestNotAllowed:
		return outline.Miss(m.nearReason)
	case m.lookup:
		return outline.MissLookup
	case m.applies(r):
		return outline.MissRequest
	case m.Protocol == TCP && r.tcp, m.Protocol == UDP && r.udp:
		return outline.MissPort
	}
	return outline.MissProtocol
}
