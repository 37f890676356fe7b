package lint

import (
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules"
)

func (l *linter) checkSecrets() {
	var block outline.Place
	var granted list
	for _, r := range l.rules {
		if r.grants() && r.Domains != nil && l.policy.Secrets() != nil {
			granted.members = append(granted.members, r.destinations.members...)
		}
	}
	for _, s := range l.settings {
		if s.Attribute == "" {
			block = s.Place
		}
		for i := 0; s.Block[0] == "secret" && s.Attribute == "domains" && i < len(s.Values); i++ {
			text, below := strings.CutPrefix(strings.TrimSpace(s.Values[i]), "*.")
			name, _ := rules.ParseName(text) // the policy has loaded
			d := destination{name: outline.Pattern{Name: name.String(), Below: below}}
			subject := fmt.Sprintf("%q in secret %q", d, s.Block[1])
			if id, holders := otherHolders(d.name); id != "" {
				l.report(exposedSecret, s.Place, block, subject+" gives the value to "+holders, "list the very names that need it")
			}
			if below && !granted.overlaps(d) || !below && !l.resolves(name, d) {
				l.report(unusedSecret, s.Place, block, subject+" is a name that no rule allows, and a secret grants no access", "add an allow rule for it, or correct the name")
			}
		}
	}
}

// resolves reports whether some client may look the name up.
func (l *linter) resolves(name rules.Name, d destination) bool {
	passes := func(policy *rules.Policy, source netip.Addr) bool {
		verdict := policy.DecideLookup(rules.Flow{Name: name, Source: source}).Verdict
		return verdict == rules.Allow || verdict == rules.Ask
	}
	for e := range l.holding(d) {
		if passes(e.rule.holder(l.policy)) {
			return true
		}
	}
	return passes(l.policy, netip.Addr{})
}
