// Package lint finds what is wrong with a policy, or wider than it looks. It must
// never call something redundant that is not, read a secret, run a program or send a packet.
package lint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/rules"
)

// Finding is one thing that a reviewer should look at. Its text is safe to show.
type Finding struct {
	ID           ID
	Place        outline.Place
	Message, Fix string
	// Silenced is the reason that a comment gives for accepting the finding, if one does.
	Silenced string

	// block is where the enclosing block is, since an entry may be written in locals.
	block   outline.Place
	snippet string
}

// Report is the findings of one policy, in the order of its files and lines.
type Report struct {
	Findings []Finding

	rules, files int
	// unlisted counts the mistakes beyond those that loading describes.
	unlisted int
}

// Check loads a policy and reviews it. The error is for a path that cannot be read.
func Check(paths []string, notify func(string)) (*Report, error) {
	policy, err := rules.Load(rules.Input{Paths: paths})
	var mistakes *outline.Mistakes
	switch {
	case err == nil:
		policy.Parts().Remark(notify)
		return review(policy), nil
	case errors.As(err, new(*fs.PathError)):
		return nil, err
	case !errors.As(err, &mistakes): // it is about the policy as a whole
		whole := outline.Mistake{Place: outline.Place{File: paths[0], Line: 1, Column: 1}, Cause: plain.Text(err.Error()), Fix: "make the policy smaller"}
		mistakes = &outline.Mistakes{List: []outline.Mistake{whole}}
	}
	report := &Report{unlisted: mistakes.Unlisted}
	for _, m := range mistakes.List {
		report.Findings = append(report.Findings, Finding{ID: invalid, Place: m.Place, Message: m.Cause, Fix: m.Fix, snippet: m.Snippet})
	}
	return report, nil
}

// linter holds one policy, and what has been found in it.
type linter struct {
	policy   *rules.Policy
	settings []outline.Setting
	inbound  []outline.Rule
	rules    []*rule // in the order written
	// listed holds the entries for each destination, at most maxCompared of them.
	listed   index[[]*entry]
	findings []Finding
}

func review(policy *rules.Policy) *Report {
	l := newLinter(policy)
	l.checkOverlaps()
	l.checkBreadth()
	l.checkResolvers()
	l.checkUndercuts()
	l.checkSecrets()
	l.checkTools()
	l.checkClients(l.inbound)
	l.checkLimits()
	l.checkHostPorts()
	l.checkAlerts()
	l.checkTaints()
	l.silence()
	slices.SortStableFunc(l.findings, func(a, b Finding) int { return comparePlaces(a.Place, b.Place) })
	return &Report{Findings: l.findings, rules: policy.Len(), files: len(policy.Parts().All) + len(policy.Parts().Lists)}
}

func comparePlaces(a, b outline.Place) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
}

func (l *linter) report(id ID, at, block outline.Place, message, fix string) {
	l.findings = append(l.findings, Finding{ID: id, Place: at, block: block, Message: plain.Text(message), Fix: plain.Text(fix)})
}

// reportEntry completes a sentence that begins with the entry and its rule.
func (l *linter) reportEntry(id ID, e *entry, predicate, fix string) {
	l.report(id, e.place, e.rule.Place, fmt.Sprintf("%q in %s %s", e.destination, e.rule, predicate), fix)
}

// Count gives the number of findings at a level that no comment silences.
func (r *Report) Count(level Level) (n int) {
	if level == Error {
		n = r.unlisted
	}
	for _, f := range r.Findings {
		if f.Silenced == "" && f.ID.Level() == level {
			n++
		}
	}
	return n
}
