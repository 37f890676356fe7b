package rules

import (
	"net/netip"

	"postern/rules/internal/syntax"
)

type trigger int

const (
	onOutboundDNS trigger = iota
	onUnexpectedEgress
	onRefusedToolCall
	onTokenBudget
	triggers
)

type killSwitch struct {
	name string
	audience
	// armed holds, for each trigger that is on, the name to report it under.
	armed  [triggers]string
	dryRun bool
	tokens int64
}

// trip turns the refusal of something unmatched into a kill, if a switch says
// so. A block's dry_run never disarms another block.
func (p *Policy) trip(d Decision, t trigger, source netip.Addr) Decision {
	for i := range p.switches {
		s := &p.switches[i]
		if s.armed[t] != "" && !s.excludes(p.who(source)) && (d.Verdict != Kill || d.DryRun && !s.dryRun) {
			d = Decision{Verdict: Kill, Rule: s.armed[t], Reason: d.Reason, DryRun: s.dryRun}
		}
	}
	return d
}

// isDryRun reports whether kill rules end nothing for this source, which takes
// dry_run in every block that applies to it.
func (p *Policy) isDryRun(source netip.Addr) bool {
	found := false
	for i := range p.switches {
		if s := &p.switches[i]; !s.excludes(p.who(source)) {
			if !s.dryRun {
				return false
			}
			found = true
		}
	}
	return found
}

// refuse is the decision of a setting that either refuses or kills.
func (p *Policy) refuse(rule string, reason Reason, kills bool, source netip.Addr) Decision {
	if kills {
		return Decision{Verdict: Kill, Rule: rule, Reason: reason, DryRun: p.isDryRun(source)}
	}
	return Decision{Rule: rule, Reason: reason}
}

// killSwitch adds a block to the switches of the policy, or of the tool whose name is in prefix.
func (d *decoder) killSwitch(switches []killSwitch, b block, prefix string) []killSwitch {
	name, ok := d.fullName(prefix, b)
	if !ok {
		return switches
	}
	s := killSwitch{name: name}
	arm := func(t trigger, setting string) func(syntax.Value) {
		return func(v syntax.Value) {
			if d.Bool(v) {
				s.armed[t] = s.name + "." + setting
			}
		}
	}
	known := attributes{
		"on_outbound_dns":      arm(onOutboundDNS, "on_outbound_dns"),
		"on_unexpected_egress": arm(onUnexpectedEgress, "on_unexpected_egress"),
		"on_refused_tool_call": arm(onRefusedToolCall, "on_refused_tool_call"),
		"on_token_budget_exceeded": func(v syntax.Value) {
			s.armed[onTokenBudget], s.tokens = s.name+".on_token_budget_exceeded", d.count(v, 1, maxCount)
		},
		"dry_run": func(v syntax.Value) { s.dryRun = d.Bool(v) },
	}
	if prefix == "" {
		known = d.audience(&s.audience, known)
	}
	d.attributes(b, known)
	return append(switches, s)
}
