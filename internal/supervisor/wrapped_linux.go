package supervisor

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"postern/internal/inspect"
	"postern/internal/sandbox/view"
	"postern/rules"
)

// wrapped is the mode of run.
type wrapped struct {
	gate *gate
	view *view.View
	// paths holds the files and folders that the policy was named by.
	paths []string
}

func (w wrapped) members() []member { return []member{{session: w.gate.session}} }

func (wrapped) problem() error { return nil }

func (wrapped) release(member) error {
	return errors.New("a run that was killed has ended: start it again")
}

func (w wrapped) adopt(policy *rules.Policy) (int, error) {
	if err := w.view.CheckSealed(slices.Concat(policy.Files(), w.paths)); err != nil {
		return 0, err
	}
	if !reflect.DeepEqual(policy.Sandbox(), w.gate.session.Policy().Sandbox()) {
		return 0, errors.New("filesystem, environment and the host's ports cannot change under a running command: undo that change, or start it again")
	}
	old := w.gate.session.Inspector()
	inspector, err := inspect.Prepare(policy, keepAuthority(old))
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
	defer w.gate.guard.Forget()
	return w.gate.session.SetPolicy(policy), nil
}
