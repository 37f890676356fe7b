package cases

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/lang/signature"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/internal/tool/toolguard"
	"postern/rules"
)

// toolTester holds the guard of each tool that a test has called.
type toolTester struct {
	policy     *rules.Policy
	signatures signature.Set
	guards     map[string]toolguard.Guard
}

func newToolTester(policy *rules.Policy) *toolTester {
	return &toolTester{policy, signature.NewSet(policy.Tooling().Signatures...), map[string]toolguard.Guard{}}
}

// outcome is what would become of a call, were it the first of its session.
type outcome struct {
	word, reason, why string
	command           []string
}

func (b *toolTester) try(ctx context.Context, test outline.Test, call outline.Call) (f Failure, failed bool) {
	got := b.judge(ctx, call, test.ResolvesTo, test.Tainted)
	f = Failure{Test: test.Name, Place: call.Place, Subject: call.Tool + " " + plain.Clip(string(call.Arguments), 200), Why: got.why}
	switch {
	case got.word != call.Outcome:
		f.Want, f.Got = call.Outcome, got.word
	case call.Reason != "" && call.Reason != got.reason:
		f.Want, f.Got = "the reason "+call.Reason, got.reason
	case call.Reason == "" && got.reason == string(reason.UnknownTool):
		// Otherwise a misspelt or renamed tool would pass every test of a refusal.
		f.Want, f.Got = "a tool of this name", "none"
	case call.Command != nil && !slices.Equal(call.Command, got.command):
		f.Want, f.Got = fmt.Sprintf("the command %q", call.Command), fmt.Sprintf("%q", got.command)
	}
	return f, f.Want != ""
}

func (b *toolTester) judge(ctx context.Context, call outline.Call, supposed netip.Addr, tainted outline.Taints) outcome {
	refused := func(policy *rules.Policy, r *toolguard.Refusal) outcome {
		return outcome{word: r.Decide(policy).Verdict.String(), reason: string(r.Reason), why: r.Explain(call.Tool)}
	}
	tool := b.policy.Tooling().Tool(call.Tool)
	if tool == nil {
		return refused(b.policy, &toolguard.Refusal{Reason: reason.UnknownTool, Why: "there is no such tool"})
	}
	g, known := b.guards[tool.Name]
	if !known {
		g = toolguard.Guard{Tool: tool, Policy: b.policy.ForTool(tool.Name, nil), Signatures: b.signatures}
		b.guards[tool.Name] = g
	}
	g.Policy = g.Policy.Tainted(tainted)
	if tool.Tainting.Unless.Meets(tainted) {
		return refused(g.Policy, &toolguard.Refusal{Reason: rules.ReasonTainted, Why: "the session is tainted"})
	}
	if limit := b.policy.Tooling().MaxCost; limit > 0 && tool.Cost > limit {
		return refused(g.Policy, &toolguard.Refusal{Reason: reason.CostLimit, Why: "one call costs more than limits.cost"})
	}
	g.Resolve = func(_ context.Context, name rules.Name) ([]netip.Addr, error) {
		return answers(g.Policy, name, supposed), nil
	}
	passed, refusal := g.Check(ctx, call.Arguments)
	switch {
	case refusal != nil:
		return refused(g.Policy, refusal)
	case passed.Downgrades != nil:
		d := passed.Downgrades[0]
		return outcome{"rewrite", "downgraded", fmt.Sprintf("parameter %q is downgraded from %q to %q", d.Param, d.From, d.To), passed.Args}
	}
	return outcome{"allow", "tool_call", "the guard passes it unchanged", passed.Args}
}

// answers stands in for the resolver: a name leads where the test or a zone's records say, or nowhere.
func answers(policy *rules.Policy, name rules.Name, supposed netip.Addr) []netip.Addr {
	var addresses []netip.Addr
	if zone := policy.Zone(name); supposed.IsValid() {
		addresses = append(addresses, supposed)
	} else if zone != nil {
		addresses = append(addresses, zone.Records[name]...)
	}
	return slices.DeleteFunc(addresses, func(a netip.Addr) bool {
		return judge.Judge{Policy: policy}.Ask(judge.Question{Way: judge.Lookup, Name: name, Address: a}).Verdict != rules.Allow
	})
}
