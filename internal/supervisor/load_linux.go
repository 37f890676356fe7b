package supervisor

import (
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
	return policy.Without(inspect.Unset(policy)), nil
}
