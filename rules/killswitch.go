package rules

import (
	"net/netip"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/rules/internal/syntax"
)

type trigger int

const (
	onOutboundDNS trigger = iota
	onUnexpectedEgress
	triggers
)

type killSwitch struct {
	name    string
	sources *prefixSet
	// armed holds, for each trigger that is on, the name to report it under.
	armed  [triggers]string
	dryRun bool
}

// trip turns the refusal of something unmatched into a kill, if a switch says
// so. A block's dry_run never disarms another block.
func (p *Policy) trip(d Decision, t trigger, source netip.Addr) Decision {
	for i := range p.switches {
		s := &p.switches[i]
		if s.armed[t] != "" && !s.sources.limits(source) && (d.Verdict != Kill || d.DryRun && !s.dryRun) {
			d = Decision{Verdict: Kill, Rule: s.armed[t], Reason: d.Reason, DryRun: s.dryRun}
		}
	}
	return d
}

// rehearses reports whether kill rules end nothing for this source, which takes
// dry_run in every block that applies to it.
func (p *Policy) rehearses(source netip.Addr) bool {
	found := false
	for i := range p.switches {
		if s := &p.switches[i]; !s.sources.limits(source) {
			if !s.dryRun {
				return false
			}
			found = true
		}
	}
	return found
}

func (d *decoder) killSwitch(block *hclsyntax.Block) {
	s := killSwitch{name: block.Type}
	if len(block.Labels) > 0 {
		label, ok := d.label(block)
		if !ok {
			return
		}
		s.name += "." + label
	}
	if !d.unique(s.name+" block", block.DefRange(), "merge the two, or give each a label of its own") {
		return
	}
	arm := func(t trigger, setting string) func(syntax.Value) {
		return func(v syntax.Value) {
			if d.Bool(v) {
				s.armed[t] = s.name + "." + setting
			}
		}
	}
	d.body(block.Body, schema{
		attributes: attributes{
			"on_outbound_dns":      arm(onOutboundDNS, "on_outbound_dns"),
			"on_unexpected_egress": arm(onUnexpectedEgress, "on_unexpected_egress"),
			"dry_run":              func(v syntax.Value) { s.dryRun = d.Bool(v) },
			"sources":              func(v syntax.Value) { s.sources = newPrefixSet(syntax.Some(d.Reader, v, parsePrefix)) },
		},
		unenforced: []string{"on_token_budget_exceeded", "on_refused_tool_call"},
	})
	d.policy.switches = append(d.policy.switches, s)
}
