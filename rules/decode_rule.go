package rules

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

func (d *decoder) newDraft(b block, verdict Verdict) *draft {
	d.draft = &draft{name: b.label, verdict: verdict, place: syntax.Place(b.DefRange())}
	return d.draft
}

func (d *decoder) rule(verdict Verdict) func(block) {
	return func(b block) {
		r := d.newDraft(b, verdict)
		if verdict == Ask {
			r.timeout = time.Minute
		}
		var listed []netip.Prefix
		var tools actions
		d.read(b.schema, readers{
			attributes: d.tainting(&r.tainting, d.requestAttributes(&r.requests, attributes{
				"if_tainted":   func(v syntax.Value) { r.tainting.If = d.taintSet(v) },
				"mcp":          func(v syntax.Value) { tools = d.mcp(v) },
				"git":          func(v syntax.Value) { d.git(r, v) },
				"inspect":      func(v syntax.Value) { r.inspect = d.Bool(v) },
				"quiet":        func(v syntax.Value) { r.quiet = d.Bool(v) },
				"timeout_s":    func(v syntax.Value) { r.timeout = time.Duration(d.count(v, 1, 3600)) * time.Second },
				"description":  d.description,
				"domains":      func(v syntax.Value) { r.domains = syntax.Some(d.Reader, v, parsePattern) },
				"cidrs":        func(v syntax.Value) { r.cidrs = syntax.Some(d.Reader, v, parsePrefix) },
				"domains_file": func(v syntax.Value) { r.file, r.filePlace = d.domainsFile(v), syntax.Place(v.Range) },
				"cidrs_file":   func(v syntax.Value) { listed, r.filePlace = d.cidrsFile(v), syntax.Place(v.Range) },
				"clients":      func(v syntax.Value) { r.clients = d.clientSet(v) },
				"expires":      func(v syntax.Value) { r.expires = d.expiry(v) },
				"ports":        func(v syntax.Value) { r.ports = syntax.Some(d.Reader, v, parsePorts) },
				"protocols":    func(v syntax.Value) { r.protocols = syntax.Some(d.Reader, v, parseProtocol) },
				"sources":      func(v syntax.Value) { r.sources = syntax.Some(d.Reader, v, parsePrefix) },
				"resolves_to":  func(v syntax.Value) { r.resolvesTo = syntax.Some(d.Reader, v, parsePrefix) },
				"direct_dns":   func(v syntax.Value) { r.directDNS = d.Bool(v) },
				"except": func(v syntax.Value) {
					if b.listing("domains") != nil {
						r.exceptDomains = syntax.Some(d.Reader, v, parsePattern)
					} else if b.listing("cidrs") != nil {
						r.exceptCIDRs = syntax.Some(d.Reader, v, parsePrefix)
					}
				},
			})),
			blocks: blocks{"limits": d.ruleLimits(b, r)},
		}, b.Body)
		r.cidrs = append(r.cidrs, listed...)
		if r.file != nil && r.domains == nil {
			r.domains = []outline.Pattern{}
		}
		r.limitCalls(tools)
		d.checkRule(b, r)
		d.drafts = append(d.drafts, r)
	}
}

// listing is the attribute that gives a rule its domains or its cidrs, or nil.
func (b block) listing(kind string) *hclsyntax.Attribute {
	return cmp.Or(b.Body.Attributes[kind], b.Body.Attributes[kind+"_file"])
}

// checkRule reports attributes that are each well formed but make no sense together.
func (d *decoder) checkRule(b block, r *draft) {
	written := b.Body.Attributes
	domains, cidrs := b.listing("domains"), b.listing("cidrs")
	switch {
	case domains == nil && cidrs == nil:
		d.Report(b.DefRange(), "this rule has neither domains nor cidrs",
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
	if a := written["expires"]; a != nil && !r.verdict.grants() {
		d.Report(a.NameRange, "expires belongs in an allow or ask rule, since time must never open anything", "remove it")
	}
	if a := written["quiet"]; a != nil && r.verdict != Deny {
		d.Report(a.NameRange, "quiet belongs in a deny rule", "remove it")
	}
	for _, word := range []string{"taints", "unless_tainted"} {
		if a := written[word]; a != nil && !r.verdict.grants() {
			d.Report(a.NameRange, word+" belongs in an allow or ask rule", "remove it; if_tainted limits a deny or kill rule to tainted sessions")
		}
	}
	if a := written["if_tainted"]; a != nil && r.verdict.grants() {
		d.Report(a.NameRange, "if_tainted belongs in a deny or kill rule, since a taint must never open anything", "remove it; unless_tainted shuts this rule to tainted sessions")
	}
	d.checkPorts(b, r)
	d.checkRequests(b, r)
}

func (d *decoder) checkPorts(b block, r *draft) {
	onlyICMP := len(r.protocols) > 0 && !slices.Contains(r.protocols, TCP) && !slices.Contains(r.protocols, UDP)
	if a := b.Body.Attributes["ports"]; a != nil && onlyICMP {
		d.Report(a.NameRange, "icmp has no ports", `remove ports, or add "tcp" or "udp" to protocols`)
	}
}
