package appliance

import (
	"errors"
	"sync/atomic"

	"postern/internal/inspection"
	"postern/rules"
)

// firstKit prepares a supervisor's first policy.
func firstKit(policy *rules.Policy, authority func() (*inspection.Authority, error)) (*atomic.Pointer[inspection.Kit], error) {
	kit, err := inspection.Prepare(policy, authority)
	shared := new(atomic.Pointer[inspection.Kit])
	shared.Store(kit)
	return shared, err
}

// keepAuthority is for a reload under commands that were given their trust when they started.
func keepAuthority(old *inspection.Kit) func() (*inspection.Authority, error) {
	return func() (*inspection.Authority, error) {
		if old.Authority == nil {
			return nil, errors.New("the command was started with no CA to trust, so inspection cannot be turned on now: start it again")
		}
		return old.Authority, nil
	}
}
