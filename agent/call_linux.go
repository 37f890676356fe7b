package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"postern/agent/internal/executor"
	"postern/internal/audit"
	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/internal/tool/knowledge"
	"postern/internal/tool/toolguard"
	"postern/rules"
)

func (b *toolbox) Call(ctx context.Context, call tooling.Call) (tooling.Result, error) {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
	}
	if err := b.ended(ctx); err != nil {
		return tooling.Result{}, err
	}
	result, err := b.call(ctx, b.setup.Load(), call)
	if ended := b.ended(ctx); ended != nil {
		return tooling.Result{}, ended // whatever the tool said goes with the session
	}
	return result, err
}

func (b *toolbox) ended(ctx context.Context) error {
	if b.supervisor.Session.Killed() != nil {
		return tooling.ErrKilled
	}
	return context.Cause(ctx)
}

func (b *toolbox) call(ctx context.Context, k *setup, call tooling.Call) (tooling.Result, error) {
	g := k.guards[call.Tool]
	b.supervisor.Session.BeginCall()
	arguments := toolguard.Logged(k.policy.Tooling(), k.signatures, call)
	var passed toolguard.Passed
	refusal := b.admit(k, call)
	if refusal == nil {
		passed, refusal = g.Check(ctx, call.Arguments)
	}
	if refusal != nil {
		return b.refuse(k, call.Tool, arguments, refusal), nil
	}

	b.mu.Lock()
	if !slices.Contains(b.used, call.Tool) {
		b.used = append(b.used, call.Tool)
	}
	b.mu.Unlock()
	if err := b.Spend(0); err != nil {
		return tooling.Result{}, err
	}
	b.calls[call.Tool]++
	b.cost += g.Tool.Cost

	r := report{tool: g.Tool}
	e := session.Decided(audit.Tool, rules.Decision{Verdict: rules.Allow, Reason: reason.ToolCall})
	e.Tool, e.Taints = call.Tool, g.Tool.Tainting.Gives
	for _, d := range passed.Downgrades {
		downgraded := e
		downgraded.Reason, downgraded.Param, downgraded.Detail = reason.Downgraded, d.Param, d.From+" to "+d.To
		if g.Tool.Param(d.Param).Unlogged {
			downgraded.Detail = ""
		}
		b.supervisor.Session.Record(downgraded) // a failed log refuses the call below
		r.note(fmt.Sprintf("parameter %q was downgraded from %q to %q", d.Param, d.From, d.To))
	}
	first := e
	first.Arguments = arguments
	if b.supervisor.Session.Record(first).Verdict != rules.Allow {
		return tooling.Result{}, errors.New("the call could not be recorded, so it did not run")
	}
	outcome, err := b.run(ctx, k, g, passed)
	if err != nil {
		return tooling.Result{}, err
	}
	defer b.supervisor.Session.RecordCallEnd(call.Tool, outcome.Status)
	for _, m := range r.take(outcome, k.signatures) {
		e.Decision = g.Policy.DecideSignature(m.Name, m.Action == signature.Kill, netip.Addr{})
		e.Reason, e.Detail = reason.OutputSignature, "its output matches the signature "+m.Name
		if e.Verdict != rules.Kill {
			e.Verdict = rules.Allow
		}
		b.supervisor.Session.Record(e)
	}
	if flags := passed.BareFlags; outcome.Status != 0 && flags != nil {
		r.note(fmt.Sprintf("the flag %q was given no value: if it needs one, make that the next entry of the list", plain.Clip(flags[len(flags)-1], 40)))
	}
	if r.refusedFlows {
		b.refused.Store(true)
	}
	return r.result(), nil
}

// admit judges what does not depend on a call's arguments.
func (b *toolbox) admit(k *setup, call tooling.Call) *toolguard.Refusal {
	config := k.policy.Tooling()
	switch tool := config.Tool(call.Tool); {
	case tool == nil:
		var names []string
		for _, offer := range k.offers {
			names = append(names, offer.Name)
		}
		return &toolguard.Refusal{Reason: reason.UnknownTool, Why: "there is no such tool; the tools are " + strings.Join(names, ", ")}
	case call.Planned != "" && config.Tool(call.Planned) == nil:
		return &toolguard.Refusal{Reason: reason.OffPlan, Why: "the plan has no step left, so only an answer is possible"}
	case call.Planned != "" && call.Planned != call.Tool:
		return &toolguard.Refusal{Reason: reason.OffPlan, Why: "the plan gives this step only the tool " + call.Planned}
	case tool.Tainting.Unless.Meets(b.supervisor.Session.Supposed(k.policy)):
		return &toolguard.Refusal{Reason: rules.ReasonTainted, Why: b.supervisor.Session.Cause()}
	case tool.MaxCalls > 0 && b.calls[call.Tool] >= tool.MaxCalls:
		return &toolguard.Refusal{Reason: reason.CallLimit, Why: fmt.Sprintf("it has had all %d of its max_calls", tool.MaxCalls)}
	case config.MaxCost > 0 && b.cost+tool.Cost > config.MaxCost:
		return &toolguard.Refusal{Reason: reason.CostLimit, Why: fmt.Sprintf("it costs %d, and %d is left of limits.cost", tool.Cost, max(0, config.MaxCost-b.cost))}
	}
	return nil
}

func (b *toolbox) refuse(k *setup, tool, arguments string, refusal *toolguard.Refusal) tooling.Result {
	policy := k.policy
	if g, known := k.guards[tool]; known {
		policy = g.Policy
	}
	// A model can make up the name of a tool or a parameter, and put a secret there.
	tool, refusal.Param = b.Mask(tool), b.Mask(refusal.Param)
	e := session.Decided(audit.Tool, refusal.Decide(policy))
	e.Tool, e.Param, e.Detail, e.Arguments = tool, refusal.Param, refusal.Why, arguments
	b.supervisor.Session.Record(e)
	b.refused.Store(true)
	text := refusal.Explain(tool)
	return tooling.Result{Status: tooling.StatusRefused, Refusal: text, Report: "postern: " + text + ". The call did not run."}
}

func (b *toolbox) run(ctx context.Context, k *setup, g toolguard.Guard, passed toolguard.Passed) (executor.Outcome, error) {
	if passed.Args == nil && passed.Request == nil {
		text, err := b.store.Search(ctx, passed.Values["query"][0])
		if errors.Is(err, knowledge.ErrQuery) {
			return executor.Outcome{Status: 1, Errors: []byte(err.Error())}, nil
		}
		return executor.Outcome{Output: []byte(text)}, err
	}
	job := executor.Job{
		Args: passed.Args, Request: passed.Request, Confinement: g.Tool.Confinement, Policy: g.Policy, Session: b.supervisor.Session,
		Seal: slices.Concat(b.supervisor.Sealed(), k.policy.Files()), Mask: b.private,
		Started: func(call *session.Session) { // a reload may have come since the check
			b.mu.Lock()
			defer b.mu.Unlock()
			b.refresh(call)
		},
	}
	for _, tool := range k.policy.Tooling().Tools {
		if tool.SeccompProfile != "" {
			job.Seal = append(job.Seal, tool.SeccompProfile)
		}
		if tool != g.Tool {
			job.OthersWrite = append(job.OthersWrite, tool.Write...)
		}
	}
	return executor.Run(ctx, job)
}
