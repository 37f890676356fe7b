package rules

import (
	"slices"
	"strings"
	"time"

	"postern/internal/lang/budget"
	"postern/rules/internal/syntax"
)

const (
	maxBytesOut = 1 << 50
	maxWindow   = 366 * 24 * time.Hour
)

// ruleLimits reads the limits blocks inside a rule.
func (d *decoder) ruleLimits(rule block, r *draft) func(block) {
	return func(b block) {
		if r.verdict != Allow {
			d.Report(b.DefRange(), "only an allow rule can have limits", "move the block into an allow rule, or to the top level")
			return
		}
		if a := b.Body.Attributes[budget.Names.String()]; a != nil && !rule.has("domains") && !rule.has("domains_file") {
			d.Report(a.NameRange, "a rule with cidrs admits no names", "move distinct_names to a rule with domains, or to a limits block at the top level")
		}
		r.limits, d.policy.limits.inRules = d.limit(r.limits, b, "allow."+r.name+"."), true
	}
}

// limit adds a block to the limits of the session, or of the rule whose name is in prefix.
func (d *decoder) limit(list []*limit, b block, prefix string) []*limit {
	name, ok := d.fullName(prefix, b)
	if !ok {
		return list
	}
	l := &limit{Limit: budget.Limit{Name: name}}
	known := attributes{
		budget.Bytes.String(): func(v syntax.Value) { l.Most[budget.Bytes] = d.size(v, 1, maxBytesOut) },
		budget.Names.String(): func(v syntax.Value) { l.Most[budget.Names] = d.count(v, 1, budget.MaxNames) },

		"window": func(v syntax.Value) { l.Window, _ = syntax.One(d.Reader, v, parseWindow) },
		"on_exceeded": func(v syntax.Value) {
			action, _ := syntax.One(d.Reader, v, parseChoice("an action", "deny", "kill"))
			l.Kill = action == "kill"
		},
	}
	for _, r := range []budget.Resource{budget.Requests, budget.Flows, budget.OpenFlows} {
		known[r.String()] = func(v syntax.Value) { l.Most[r] = d.count(v, 1, maxCount) }
	}
	if prefix == "" {
		known["cost"] = d.cost
	}
	d.attributes(b, d.audience(&l.audience, known))
	d.checkLimit(b, l)
	if slices.Max(l.Most[:]) == 0 {
		return list
	}
	list = append(list, l)
	slices.SortFunc(list, func(a, b *limit) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// cost keeps the lowest of all the blocks, since each applies.
func (d *decoder) cost(v syntax.Value) {
	if most, lowest := d.count(v, 1, maxCount), &d.policy.tools.config.MaxCost; *lowest == 0 || most < *lowest {
		*lowest = most
	}
}

// checkLimit reports settings that would have nothing to act on.
func (d *decoder) checkLimit(b block, l *limit) {
	written := b.Body.Attributes
	bounds := len(written)
	for _, qualifier := range []string{"sources", "clients", "window", "on_exceeded"} {
		if written[qualifier] != nil {
			bounds--
		}
	}
	switch cost, window := written["cost"], written["window"]; {
	case bounds == 0:
		d.Report(b.DefRange(), "a block that sets no limit is not enforced", "add bytes_out, requests_per_minute, flows_per_minute, open_flows or distinct_names")
	case cost != nil && (l.Kill || window != nil || l.isLimited()):
		d.Report(cost.NameRange, `cost covers a whole session and refuses the call, so it takes no window, sources or "kill"`,
			`move it to a block of its own, such as limits "tools" { cost = 20 }; on_refused_tool_call makes its refusal a kill`)
	case window != nil && written[budget.Bytes.String()] == nil && written[budget.Names.String()] == nil:
		d.Report(window.NameRange, "window applies to bytes_out and distinct_names, and this block has neither", "remove it: the rates are always for a minute")
	}
}

func parseWindow(text string) (time.Duration, error) {
	window, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || window < time.Second || window > maxWindow {
		return 0, syntax.Wrong(text, "is not a usable window", `write a time from "1s" to "8784h" in s, m or h, such as "10m" or "24h"`)
	}
	return window, nil
}
