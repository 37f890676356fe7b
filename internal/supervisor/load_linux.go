package supervisor

import (
	"cmp"
	"slices"
	"strings"

	"postern/internal/inspect"
	"postern/rules"
)

// Load reads a policy that is to be enforced here, and says what in it will not be.
func Load(in rules.Input, notify func(string)) (*rules.Policy, error) {
	policy, err := rules.Load(in)
	if err != nil {
		return nil, err
	}
	policy.Parts().Remark(notify)
	enforced := policy.Without(inspect.Unset(policy))
	var open []string
	for _, s := range policy.Secrets() {
		if s.Exclusive && !slices.ContainsFunc(enforced.Secrets(), func(on *rules.Secret) bool { return on.Exclusive && slices.Equal(on.Domains(), s.Domains()) }) {
			open = append(open, cmp.Or(s.File, "$"+s.Env))
		}
	}
	if open != nil {
		notify("with no value in " + strings.Join(open, ", ") + ", exclusive is off: anyone's key may be used at those domains")
	}
	return enforced, nil
}
