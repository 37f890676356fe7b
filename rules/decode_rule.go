package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

func (d *decoder) newDraft(block *hclsyntax.Block, verdict Verdict) (*draft, bool) {
	name, ok := d.label(block)
	ok = ok && d.unique(fmt.Sprintf("rule named %q", name), block.DefRange(), "rename one of them")
	d.draft = &draft{name: name, verdict: verdict, place: place(block.DefRange()), entries: map[string][]outline.Place{}}
	return d.draft, ok
}

func (d *decoder) rule(verdict Verdict) func(*hclsyntax.Block) {
	return func(block *hclsyntax.Block) {
		r, ok := d.newDraft(block, verdict)
		if !ok {
			return
		}
		if verdict == Ask {
			r.timeout = time.Minute
		}
		d.body(block.Body, schema{
			attributes: d.requestAttributes(&r.requests, attributes{
				"git":         func(v syntax.Value) { d.git(r, v) },
				"inspect":     func(v syntax.Value) { r.inspect = d.Bool(v) },
				"timeout_s":   func(v syntax.Value) { r.timeout = time.Duration(d.count(v, 1, 3600)) * time.Second },
				"domains":     func(v syntax.Value) { r.domains = syntax.Some(d.Reader, v, parsePattern) },
				"cidrs":       func(v syntax.Value) { r.cidrs = syntax.Some(d.Reader, v, parsePrefix) },
				"ports":       func(v syntax.Value) { r.ports = syntax.Some(d.Reader, v, parsePorts) },
				"protocols":   func(v syntax.Value) { r.protocols = syntax.Some(d.Reader, v, parseProtocol) },
				"sources":     func(v syntax.Value) { r.sources = syntax.Some(d.Reader, v, parsePrefix) },
				"resolves_to": func(v syntax.Value) { r.resolvesTo = syntax.Some(d.Reader, v, parsePrefix) },
				"direct_dns":  func(v syntax.Value) { r.directDNS = d.Bool(v) },
				"except": func(v syntax.Value) {
					if block.Body.Attributes["domains"] != nil {
						r.exceptDomains = syntax.Some(d.Reader, v, parsePattern)
					} else if block.Body.Attributes["cidrs"] != nil {
						r.exceptCIDRs = syntax.Some(d.Reader, v, parsePrefix)
					}
				},
			}),
			blocks: blocks{"limits": d.ruleLimits(block, r)},
		})
		d.checkRule(block, r)
		d.drafts = append(d.drafts, r)
	}
}

// checkRule reports attributes that are each well formed but make no sense together.
func (d *decoder) checkRule(block *hclsyntax.Block, r *draft) {
	written := block.Body.Attributes
	domains, cidrs := written["domains"], written["cidrs"]
	switch {
	case domains == nil && cidrs == nil:
		d.Report(block.DefRange(), "this rule has neither domains nor cidrs",
			`add one: domains = ["*"] is every name, and cidrs = ["0.0.0.0/0", "::/0"] every address`)
		return
	case domains != nil && cidrs != nil:
		d.Report(cidrs.NameRange, "a rule has domains or cidrs, not both", "make two rules, or use resolves_to to say where the names may lead")
		return
	}
	if a := written["resolves_to"]; a != nil && (domains == nil || !r.verdict.grants()) {
		d.Report(a.NameRange, "resolves_to belongs in an allow rule with domains", "remove it; cidrs matches an address whatever name led there")
	}
	if a := written["direct_dns"]; r.directDNS {
		if cidrs == nil || r.verdict != Allow {
			d.Report(a.NameRange, "direct_dns belongs in an allow rule with cidrs", "move it to a rule that lists the resolver's address")
		} else if c := r.compile(); !c.covers(TCP, dnsPort) && !c.covers(UDP, dnsPort) {
			d.Report(a.NameRange, "direct_dns has no effect, since this rule leaves out port 53", `add 53 to ports, with protocols = ["udp", "tcp"]`)
		}
	}
	if a := written["timeout_s"]; a != nil && r.verdict != Ask {
		d.Report(a.NameRange, "timeout_s belongs in an ask rule", "remove it")
	}
	d.checkPorts(block, r)
	d.checkRequests(block, r)
}

func (d *decoder) checkPorts(block *hclsyntax.Block, r *draft) {
	onlyICMP := len(r.protocols) > 0 && !slices.Contains(r.protocols, TCP) && !slices.Contains(r.protocols, UDP)
	if a := block.Body.Attributes["ports"]; a != nil && onlyICMP {
		d.Report(a.NameRange, "icmp has no ports", `remove ports, or add "tcp" or "udp" to protocols`)
	}
}
