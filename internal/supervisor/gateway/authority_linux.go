package gateway

import (
	"errors"
	"os"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/supervisor"
)

// StoredAuthority opens the CA of serve, in the state folder or else in this user's default one.
func StoredAuthority(state string) (a *inspect.Authority, err error) {
	if state == "" && os.Geteuid() == 0 {
		state = supervisor.DefaultState
	} else if state == "" {
		if state, err = audit.DefaultFolder(); err != nil {
			return nil, errors.New("no place for the CA, since $HOME is not set: name a folder with --state")
		}
	}
	return inspect.OpenAuthority(state)
}

// lastingAuthority opens the CA when a policy first needs it. It remembers no failure, which a later reload may find mended.
func lastingAuthority(state, file string) func() (*inspect.Authority, error) {
	var opened *inspect.Authority
	return func() (_ *inspect.Authority, err error) {
		if opened == nil && file != "" {
			opened, err = inspect.ReadAuthority(file)
		} else if opened == nil {
			opened, err = StoredAuthority(state)
		}
		return opened, err
	}
}
