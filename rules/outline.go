package rules

import (
	"slices"

	"github.com/hashicorp/hcl/v2"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// Outline returns what the policy says, for postern's own review commands. Its type is internal, and no promise.
func (p *Policy) Outline() *outline.Policy {
	o := &outline.Policy{Settings: p.settings}
	for i, d := range p.drafts {
		o.Rules = append(o.Rules, d.outline(p.rules[i]))
	}
	for _, r := range p.inbound {
		o.Inbound = append(o.Inbound, r.draft.outline(r.rule))
	}
	return o
}

func (d *draft) outline(r *rule) outline.Rule {
	o := outline.Rule{
		Name: d.name, Verdict: d.verdict.String(), Place: d.place, Entries: d.entries,
		Domains: d.domains, ExceptDomains: d.exceptDomains,
		CIDRs: d.cidrs, ExceptCIDRs: d.exceptCIDRs, ResolvesTo: d.resolvesTo, Sources: d.sources,
		Ports: r.ports, TCP: r.tcp, UDP: r.udp, ICMP: r.icmp, Total: r.total, DirectDNS: r.directDNS, Inspect: r.inspect, Git: r.git, Timeout: d.timeout,
	}
	for _, kind := range r.requests {
		outlined := outline.Request{Methods: kind.methods}
		for _, path := range kind.paths {
			outlined.Paths = append(outlined.Paths, path.String())
		}
		o.Requests = append(o.Requests, outlined)
	}
	return o
}

// note keeps a setting for the outline, or the places of a rule's entries.
func (d *decoder) note(attribute string, at hcl.Range, v syntax.Value) {
	switch {
	case d.draft != nil && len(d.within) == 2:
		for _, item := range v.Items {
			d.draft.entries[attribute] = append(d.draft.entries[attribute], syntax.Place(item.Range))
		}
	case d.within == nil, len(d.within) <= 2 && slices.Contains([]string{"allow", "ask", "deny", "kill", "inbound", "locals"}, d.within[0]), d.within[0] == "test":
	default:
		d.policy.settings = append(d.policy.settings, outline.Setting{Block: d.within, Attribute: attribute, Values: d.Spell(v), Place: syntax.Place(at)})
	}
}
