package lint

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/rules"
)

// spansTaints reports whether r holds under all the taints that other does, and other gives none of its own.
func (r *rule) spansTaints(other *rule) bool {
	return other.Unless.Covers(r.Unless) && (r.If == "" || other.If != "" && r.If.Covers(other.If)) &&
		(!r.grants() || r.Gives.Covers(other.Gives))
}

// mention is a block that gives a taint, or depends on one.
type mention struct {
	outline.Tainting
	subject string
	place   outline.Place
}

func (l *linter) mentions() (all []mention) {
	for _, r := range l.rules {
		all = append(all, mention{r.Tainting, r.String(), r.Place})
	}
	for _, kind := range []string{"host_port", "tool"} {
		for b := range l.blocks(kind) {
			set := func(word string) outline.Taints {
				return outline.TaintsOf(strings.Fields(strings.ToLower(b.text(word)))...)
			}
			all = append(all, mention{outline.Tainting{Gives: set("taints"), Unless: set("unless_tainted")}, b.String(), b.at("")})
		}
	}
	return all
}

// checkTaints finds the taints that do nothing, and the ways out that the others leave.
func (l *linter) checkTaints() {
	if l.policy.Taints() == "" {
		return
	}
	all, used := l.mentions(), outline.Taints("")
	for _, name := range l.policy.Taints().List() {
		giver := slices.IndexFunc(all, func(m mention) bool { return m.Gives.Has(name) })
		switch user := slices.IndexFunc(all, func(m mention) bool { return m.Unless.Has(name) || m.If.Has(name) }); {
		case user < 0:
			m := all[giver]
			l.report(idleTaint, m.place, m.place, fmt.Sprintf("%s gives the taint %q, on which nothing depends", m.subject, name), "name it in the unless_tainted of the rules that it should shut")
			continue
		case giver < 0:
			m := all[user]
			l.report(idleTaint, m.place, m.place, fmt.Sprintf("%s depends on the taint %q, which nothing gives", m.subject, name),
				"add it to the taints of a rule; if run --taint gives it, silence this finding")
		}
		used = used.With(outline.Taints(name))
	}
	for _, r := range l.rules {
		l.checkExit(r, used)
	}
	for b := range l.blocks("zone") {
		if b.values("upstreams") != nil && used != "" {
			l.checkZoneExit(b, used)
		}
	}
	for _, r := range l.inbound {
		if used != "" && (r.Sources == nil || slices.ContainsFunc(r.Sources, address.HasPublic)) {
			l.report(taintedExit, r.Place, r.Place, fmt.Sprintf("a tainted client can still answer the public addresses that inbound %q admits", r.Name),
				"narrow from to private addresses, or silence this finding")
		}
	}
}

func (l *linter) checkExit(r *rule, used outline.Taints) {
	if !r.grants() {
		return
	}
	how := "send to the public internet"
	open := l.openUnder(used, func(_ *rules.Policy, taint string) bool {
		if r.Unless.Has(taint) {
			return false
		}
		sends := r.Domains != nil && r.ResolvesTo == nil || slices.ContainsFunc(slices.Concat(r.CIDRs, r.ResolvesTo), address.HasPublic)
		if !sends {
			how = "spell data in the names that it looks up"
		}
		return slices.ContainsFunc(r.entries, func(e entry) bool {
			return (sends || strings.HasPrefix(e.String(), "*")) && !l.shuts(&e, taint)
		})
	})
	if open != "" {
		l.report(taintedExit, r.Place, r.Place, fmt.Sprintf("a session with the taint %s can still %s by %s", open, how, r),
			"add that to its unless_tainted, or silence this finding if the destination may have such data")
	}
}

// shuts reports whether one deny or kill rule takes all of an entry from a session with the taint.
func (l *linter) shuts(e *entry, taint string) bool {
	r := e.rule
	return slices.ContainsFunc(l.rules, func(by *rule) bool {
		return !by.grants() && (by.If == "" || by.If.Has(taint)) && by.Total && by.spansSources(r) && by.ExceptDomains == nil && by.ExceptCIDRs == nil && by.lists(e)
	})
}

func (r *rule) lists(e *entry) bool {
	text := e.String()
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return slices.ContainsFunc(r.CIDRs, func(p netip.Prefix) bool { return p.Bits() <= prefix.Bits() && p.Contains(prefix.Addr()) })
	}
	if a, err := netip.ParseAddr(text); err == nil {
		return slices.ContainsFunc(r.CIDRs, func(p netip.Prefix) bool { return p.Contains(a) })
	}
	return slices.ContainsFunc(r.Domains, func(p outline.Pattern) bool {
		return p.String() == text || p.Below && strings.HasSuffix(text, strings.TrimPrefix(p.String(), "*"))
	})
}

func (l *linter) checkZoneExit(b block, used outline.Taints) {
	name, _ := rules.ParseName("postern-check." + strings.Trim(b[0].Block[len(b[0].Block)-1], " ."))
	open := l.openUnder(used, func(policy *rules.Policy, _ string) bool {
		return policy.DecideLookup(rules.Flow{Name: name}).Verdict == rules.Allow
	})
	if open != "" {
		l.report(taintedExit, b.at(""), b.at(""), fmt.Sprintf("a session with the taint %s can still spell data in lookups that %s forwards", open, b),
			"add a deny rule for its names with if_tainted, or silence this finding if its servers ask nobody else")
	}
}

// openUnder quotes the taints under which a way is open.
func (l *linter) openUnder(used outline.Taints, isOpen func(*rules.Policy, string) bool) string {
	var open []string
	for _, name := range used.List() {
		if isOpen(l.policy.Tainted(outline.Taints(name)), name) {
			open = append(open, fmt.Sprintf("%q", name))
		}
	}
	return strings.Join(open, " or ")
}
