package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"postern/internal/plain"
	"postern/internal/review/learn"
	"postern/internal/supervisor/wrap"
	"postern/rules"
)

// learningRun is the part of a run that --learn adds.
type learningRun struct {
	path    string
	file    *learn.File
	learner *learn.Learner
}

// startLearning has the run seal the file and report its decisions.
func startLearning(r *wrap.Run, path string) (*learningRun, error) {
	for _, policy := range r.Input.Paths {
		if info, err := os.Stat(policy); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a file, and --learn must read it twice: save the policy to a file", policy)
		}
	}
	file, err := learn.Reserve(path)
	if err != nil {
		return nil, err
	}
	// The file's own rules are not enforced unless --policy names it. They only need not be written again.
	base, err := rules.Load(rules.Input{Paths: append(slices.Clone(r.Input.Paths), path)})
	if err != nil {
		err = fmt.Errorf("--learn adds to %s, which must be a policy that fits with any other that is given: mend it, or name another file\n%w", path, err)
	} else if file.Is(r.Log.Path) {
		err = errors.New("--learn and --audit name the same file: name two")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	l := &learningRun{path, file, learn.New(base)}
	r.Seal, r.Log.Options.Observe = []string{path}, l.learner.Observe
	remark("LEARNING: every public destination is let through, unless a deny or kill rule stops it. Run only what you trust.")
	return l, nil
}

// finish saves what was learned, if the run got as far as a session.
func (l *learningRun) finish(outcome wrap.Outcome) error {
	defer l.file.Close()
	if outcome.Session == nil {
		return nil
	}
	result, err := l.learner.Result()
	if outcome.Lacking != nil {
		result.Text = append(result.Text, l.file.Grants(outcome.Lacking())...)
	}
	var path string
	if err == nil {
		path, err = l.file.Add(result.Text)
	}
	if err != nil {
		return fmt.Errorf("cannot write the learned policy: %w\nThe decisions are kept: postern policy learn %s", err, outcome.Audit)
	}
	if path != l.path {
		remark(l.path + " was changed during the run, so it is left as it is")
	}
	if warning := result.Warning(); warning != "" {
		remark(warning)
	}
	remark(fmt.Sprintf("LEARNING ended: public destinations were let through. Added %s to %s: review it, then use it with --policy.", plain.Count(result.Rules, "rule"), path))
	return nil
}
