package wrap

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"

	"postern/internal/inspect"
	"postern/rules"
)

// adopt puts a reloaded policy in force, unless that would change what the command was given when it started.
func (w *wrapped) adopt(policy *rules.Policy) (int, error) {
	if err := cmp.Or(w.view.CheckSealed(slices.Concat(policy.Files(), policy.Parts().Folders)), checkIncluded(policy, w.view)); err != nil {
		return 0, err
	}
	if !reflect.DeepEqual(policy.Sandbox(), w.gate.session.Policy().Sandbox()) {
		return 0, errors.New("filesystem, environment and the host's ports cannot change under a running command: undo that change, or start it again")
	}
	old := w.gate.session.Inspector()
	inspector, err := inspect.Prepare(policy, func() (*inspect.Authority, error) {
		if old.Authority == nil {
			return nil, errors.New("the command was started with no CA to trust, so inspection cannot be turned on now: start it again")
		}
		return old.Authority, nil
	})
	if err != nil {
		return 0, err
	}
	// Nor may a file be read again that the command could have replaced.
	if err := w.view.CheckSealed(slices.DeleteFunc([]string{policy.CAFile()}, func(path string) bool { return path == "" })); err != nil {
		return 0, err
	}
	if !maps.Equal(inspector.Placeholders(), old.Placeholders()) || !slices.Equal(slices.Sorted(slices.Values(inspector.Files())), slices.Sorted(slices.Values(old.Files()))) {
		return 0, errors.New("the variables and files of secrets cannot change under a running command: undo that change, or start it again")
	}
	inspector.Authority = old.Authority
	w.gate.session.SetInspector(inspector)
	defer w.gate.Resolver.Forget()
	return w.gate.session.SetPolicy(policy), nil
}
