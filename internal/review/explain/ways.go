package explain

import (
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/session"
	"postern/rules"
)

// otherWays notes where the audit log would differ from d, because the judge
// sees a flow's name before its address, or its address before its name.
func otherWays(policy *rules.Policy, f rules.Flow, d rules.Decision) (notes []string) {
	if f.Protocol != rules.TCP || !f.Name.IsValid() || !f.Address.IsValid() {
		return nil
	}
	unresolved, nameless := f, f
	unresolved.Address, nameless.Name = netip.Addr{}, rules.Name{}
	early := policy.Decide(unresolved)
	if !passes(early) && early != d && !session.AnswerCouldAllow(policy, unresolved, early, policy.DecideLookup(unresolved)) {
		notes = append(notes, "the explicit proxy refuses the name without looking it up: "+brief(early))
	}
	early = policy.Decide(nameless)
	if early.Verdict == rules.Allow && early.Rule != d.Rule && session.StatesName(f) && passes(policy.DecideLookup(f)) {
		notes = append(notes, "a direct connection is admitted by its address before any name is read: "+brief(early))
	}
	return notes
}

func brief(d rules.Decision) string {
	grounds := strings.TrimSpace(string(d.Reason) + " " + d.Rule)
	if d.DryRun {
		grounds += ", dry run"
	}
	return fmt.Sprintf("%s (%s)", d.Verdict, grounds)
}
