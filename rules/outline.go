package rules

import (
	"iter"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// Outline returns what the policy says, for postern's own review commands. Its type is internal, and no promise.
func (p *Policy) Outline() *outline.Policy {
	o := &outline.Policy{Settings: p.settings, Rules: slices.Grow([]outline.Rule(nil), len(p.drafts))}
	for i, d := range p.drafts {
		r := d.outline(p.rules[i])
		r.Domains = d.allDomains()
		o.Rules = append(o.Rules, r)
	}
	for _, r := range p.inbound {
		o.Inbound = append(o.Inbound, r.draft.outline(r.rule))
	}
	return o
}

// Rules is the outline's rules, without the names in their files. Their type is internal, and no promise.
func (p *Policy) Rules() iter.Seq[outline.Rule] {
	return func(yield func(outline.Rule) bool) {
		for i, d := range p.drafts {
			if !yield(d.outline(p.rules[i])) {
				return
			}
		}
	}
}

// Rule is one of those, or the zero one. Its type is internal, and no promise.
func (p *Policy) Rule(name string) outline.Rule {
	if i, found := slices.BinarySearchFunc(p.rules, &rule{name: name}, byName); found {
		return p.drafts[i].outline(p.rules[i])
	}
	return outline.Rule{}
}

func (d *draft) outline(r *rule) outline.Rule {
	o := outline.Rule{
		Name: d.name, Verdict: d.verdict.String(), Place: d.place, Entries: d.entries, File: d.filePlace, Clients: d.clients.outline(),
		Domains: d.domains, ExceptDomains: d.exceptDomains,
		CIDRs: d.cidrs, ExceptCIDRs: d.exceptCIDRs, ResolvesTo: d.resolvesTo, Sources: d.sources,
		Ports: r.ports, TCP: r.tcp, UDP: r.udp, ICMP: r.icmp, Total: r.total, DirectDNS: r.directDNS, Inspect: r.inspect, Git: r.git, Timeout: d.timeout,
		Tainting: d.tainting,
	}
	if d.expires != 0 {
		o.Expires = time.Unix(d.expires, 0).UTC()
	}
	for _, kind := range r.requests {
		outlined := outline.Request{Methods: kind.methods, Actions: kind.patterns}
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
		if len(v.Items) > 0 {
			list := outline.Entries{Attribute: attribute, Places: make([]outline.Place, len(v.Items))}
			for i, item := range v.Items {
				list.Places[i] = syntax.Place(item.Range)
			}
			d.draft.entries = append(d.draft.entries, list)
		}
	case d.within == nil, len(d.within) <= 2 && slices.Contains([]string{"allow", "ask", "deny", "kill", "inbound", "locals"}, d.within[0]), d.within[0] == "test":
	default:
		d.policy.settings = append(d.policy.settings, outline.Setting{Block: d.within, Attribute: attribute, Values: d.Spell(v), Place: syntax.Place(at)})
	}
}
