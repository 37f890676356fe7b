package supervisor

import (
	"errors"
	"os"
	"sync/atomic"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/inspect/trust"
	"postern/internal/sandbox/view"
	"postern/rules"
)

// firstInspector prepares a supervisor's first policy.
func firstInspector(policy *rules.Policy, authority func() (*inspect.Authority, error)) (*atomic.Pointer[inspect.Inspector], error) {
	inspector, err := inspect.Prepare(policy, authority)
	shared := new(atomic.Pointer[inspect.Inspector])
	shared.Store(inspector)
	return shared, err
}

// keepAuthority is for a reload under commands that were given their trust when they started.
func keepAuthority(old *inspect.Inspector) func() (*inspect.Authority, error) {
	return func() (*inspect.Authority, error) {
		if old.Authority == nil {
			return nil, errors.New("the command was started with no CA to trust, so inspection cannot be turned on now: start it again")
		}
		return old.Authority, nil
	}
}

// StoredAuthority opens the CA of serve, in the state folder or else in this user's default one.
func StoredAuthority(state string) (a *inspect.Authority, err error) {
	if state == "" && os.Geteuid() == 0 {
		state = defaultState
	} else if state == "" {
		if state, err = audit.DefaultFolder(); err != nil {
			return nil, errors.New("no place for the CA, since $HOME is not set: name a folder with --state")
		}
	}
	return inspect.OpenAuthority(state)
}

// lastingAuthority opens the CA when a policy first needs it. It remembers no failure, which a later reload may find mended.
func lastingAuthority(state string) func() (*inspect.Authority, error) {
	var opened *inspect.Authority
	return func() (_ *inspect.Authority, err error) {
		if opened == nil {
			opened, err = StoredAuthority(state)
		}
		return opened, err
	}
}

// entrust makes a sandbox trust the authority, and returns its new environment.
func entrust(v *view.View, authority *inspect.Authority, env []string, notify func(string)) []string {
	added := trust.Add(authority.Certificate(), env)
	v.Supply(added.Files, added.Covers)
	for _, notice := range added.Notices {
		notify(notice)
	}
	return added.Env
}
