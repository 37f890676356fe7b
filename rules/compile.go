package rules

import (
	"net/netip"
	"slices"
	"strings"

	"postern/internal/lang/portset"
	"postern/internal/net/address"
)

// compile builds the indexes that make a decision's cost independent of the
// policy's size. A nil scope is no limit, and an empty one holds nothing.
func (p *Policy) compile(drafts []*draft, scope []netip.Prefix) {
	slices.SortFunc(drafts, func(a, b *draft) int { return strings.Compare(a.name, b.name) })
	p.compiled = compiled{drafts: drafts, scopeCIDRs: scope, scope: newPrefixSet(scope), names: nameIndex{written: map[string]nameEntry{}}}
	if scope != nil && len(scope) == 0 {
		p.scope = new(prefixSet)
	}
	namesReachScope := p.scope == nil || slices.ContainsFunc(scope, address.HasPublic) ||
		slices.ContainsFunc(drafts, func(d *draft) bool { return d.verdict.grants() && p.scope.overlaps(d.cidrs) })

	listed := map[netip.Prefix][]*rule{}
	var sources []netip.Prefix
	var tcpPorts, udpPorts []portset.Range
	for i, d := range drafts {
		r := d.compile()
		r.rank = int32(i)
		r.beyondScope = !namesReachScope
		if p.scope != nil && d.resolvesTo != nil {
			r.beyondScope = !p.scope.overlaps(d.resolvesTo)
		}
		p.rules = append(p.rules, r)
		p.names.add(d, r)
		for _, prefix := range d.cidrs {
			listed[prefix] = appendOnce(listed[prefix], r)
		}

		if d.verdict.grants() {
			p.allowedCIDRs, sources = append(p.allowedCIDRs, d.cidrs...), p.appendServed(sources, d)
		}
		if d.verdict.grants() && d.cidrs != nil && r.tcp {
			tcpPorts = append(tcpPorts, r.ports...)
		}
		if d.verdict.grants() && d.cidrs != nil && r.udp {
			udpPorts = append(udpPorts, r.ports...)
		}
	}
	p.sources = newPrefixSet(sources)
	p.addresses = newAddressIndex(listed)
	p.addressPorts = map[Protocol]portset.Set{TCP: portset.New(tcpPorts), UDP: portset.New(udpPorts)}
	p.noteInspection()
}

// appendServed adds the addresses that a rule is for, if it says.
func (p *Policy) appendServed(sources []netip.Prefix, d *draft) []netip.Prefix {
	if d.clients == nil {
		return append(sources, d.sources...)
	}
	for name := range d.clients.members {
		for _, a := range p.Client(name).Addresses {
			sources = append(sources, netip.PrefixFrom(a, a.BitLen()))
		}
	}
	return sources
}

func (p *Policy) noteInspection() {
	p.inspects = len(p.secrets) > 0 || slices.ContainsFunc(p.rules, func(r *rule) bool { return r.inspect })
	p.exclusive = slices.DeleteFunc(slices.Clone(p.secrets), func(s *Secret) bool { return !s.Exclusive })
	p.refusesByName = p.inspects || slices.ContainsFunc(p.drafts, func(d *draft) bool { return !d.verdict.grants() && d.domains != nil })
}
