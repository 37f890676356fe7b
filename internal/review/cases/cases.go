// Package cases runs the test blocks of a policy. It must never judge by itself,
// run a tool or look a name up: it puts each case to the code that enforces.
package cases

import (
	"context"
	"fmt"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/internal/review/explain"
	"postern/rules"
)

// Failure is a case that the policy does not meet.
type Failure struct {
	Test  string
	Place outline.Place
	// Subject is the target or the call, and Why the grounds for Got.
	Subject, Want, Got, Why string
}

// Untested is a rule that decides no case, or a tool that none calls.
type Untested struct{ Kind, Name, Position string }

// Result is the outcome of all of a policy's tests.
type Result struct {
	Tests, Cases int
	Failures     []Failure
	Untested     []Untested
}

// Run runs every test.
func Run(ctx context.Context, policy *rules.Policy) (Result, error) {
	var result Result
	decided := map[string]bool{}
	tools := newToolTester(policy)
	for _, test := range policy.Review().Tests {
		result.Tests++
		result.Cases += len(test.Targets) + len(test.Calls)
		for _, target := range test.Targets {
			f, err := rules.ParseTarget(target.Text)
			if err != nil {
				return Result{}, err
			}
			f.Source = test.Source
			policy := explain.Suppose(policy.Tainted(test.Tainted), &f, policy.Client(test.Client), test.At)
			f = explain.Resolve(policy, f, test.ResolvesTo)
			e := explain.For(policy).Outcome(f)
			for _, m := range policy.Trace(explain.Reached(f, e)) {
				decided[m.Rule] = decided[m.Rule] || m.Miss == "" && m.Verdict == e.Verdict.String()
			}
			if got := e.Verdict.String(); got != target.Verdict {
				result.Failures = append(result.Failures, Failure{test.Name, target.Place, target.Text, target.Verdict, got, grounds(policy, e.Decision)})
			}
		}
		for _, call := range test.Calls {
			if failure, failed := tools.try(ctx, test, call); failed {
				result.Failures = append(result.Failures, failure)
			}
		}
	}
	for r := range policy.Rules() {
		if !decided[r.Name] {
			result.Untested = append(result.Untested, Untested{r.Verdict, r.Name, r.Place.String()})
		}
	}
	for _, tool := range policy.Tooling().Tools {
		if _, called := tools.guards[tool.Name]; !called {
			result.Untested = append(result.Untested, Untested{"tool", tool.Name, tool.Position})
		}
	}
	return result, nil
}

func grounds(policy *rules.Policy, d rules.Decision) string {
	text := fmt.Sprintf("%s: %s", d.Reason, reason.Sentence(d.Reason))
	if position := policy.Position(d.Rule); position != "" && d.Reason != rules.ReasonZone {
		return fmt.Sprintf("%s (%s at %s)", text, d.Rule, position)
	}
	if d.Rule != "" {
		return fmt.Sprintf("%s (%s)", text, d.Rule)
	}
	return text
}

// String gives the failures, what is untested, and a last line that begins with ok or FAIL.
func (r Result) String() string {
	var b strings.Builder
	line := func(format string, args ...any) { b.WriteString(plain.Text(fmt.Sprintf(format, args...)) + "\n") }
	for _, f := range r.Failures {
		line("%s: test %q: %s: want %s, got %s", f.Place, f.Test, f.Subject, f.Want, f.Got)
		line("  %s", f.Why)
	}
	for _, u := range r.Untested {
		line("%s: no test covers %s %q", u.Position, u.Kind, u.Name)
	}
	total := plain.Count(r.Cases, "case") + " in " + plain.Count(r.Tests, "test")
	if len(r.Untested) > 0 {
		total += fmt.Sprintf("; %d not covered", len(r.Untested))
	}
	if len(r.Failures) > 0 {
		line("FAIL: %d of %s", len(r.Failures), total)
	} else {
		line("ok: %s", total)
	}
	return b.String()
}
