package appliance

import (
	"errors"
	"reflect"
	"slices"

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
		return 0, errors.New("filesystem and environment cannot change under a running command: undo that change, or start it again")
	}
	defer w.gate.guard.Forget()
	return w.gate.session.SetPolicy(policy), nil
}
