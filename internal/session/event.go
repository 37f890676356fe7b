package session

import (
	"cmp"
	"strconv"
	"strings"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/rules"
)

// maxText bounds each piece of a client's text in a record, and maxStack the stack of a fault.
const (
	maxText  = 512
	maxStack = 8 << 10
)

// Event is a plan, and what else its record says.
type Event struct {
	Kind audit.Kind
	judge.Plan
	// Type is the record type of a lookup.
	Type string
	// Method and Path are a request's as the log shows them, whether or not the Flow's were judged.
	Method, Path string
	// Tool and Param are those of a tool call, and Detail says more about a decision.
	Tool, Param, Detail string
	// Arguments are a call's, screened.
	Arguments string
	// Program is what opened the flow, if that has been found out.
	Program string
	// Count is how many packets the event stands for. Zero means one.
	Count int
	// Forwarded says that the kernel carries the flow.
	Forwarded bool

	// policy is the one that made the plan. It is nil if none did.
	policy *rules.Policy
	// price is set by Priced.
	price *price
}

// Refusal is the event of something that could not even be put to the judge.
func Refusal(kind audit.Kind, f rules.Flow, why rules.Reason) Event {
	return Event{Kind: kind, Plan: judge.Plan{Flow: f, Decision: rules.Decision{Reason: why}}}
}

// Decided is the event of a decision that is about no flow.
func Decided(kind audit.Kind, d rules.Decision) Event {
	return Event{Kind: kind, Plan: judge.Plan{Decision: d}}
}

// Refused returns the event as a refusal for the given reason. A kill stays a kill.
func (e Event) Refused(why rules.Reason) Event {
	e.Plan = e.Plan.Refused(why)
	return e
}

// ShownName is the name as the client gave it, in printable ASCII.
func (e Event) ShownName() string {
	if e.BadName != "" {
		return ascii(e.BadName)
	}
	return e.Name.String()
}

func (s *Session) entry(e Event) audit.Entry {
	d := audit.Decision{
		Session: s.config.ID, Kind: e.Kind, Verdict: e.Verdict.String(), Rule: e.Rule, Reason: string(e.Reason), DryRun: e.DryRun,
		Source: e.Source, Name: e.ShownName(), Type: e.Type, Address: e.Address, Port: e.Port,
		Inbound: e.Question.Way == judge.Inbound, Forwarded: e.Forwarded, Method: ascii(e.Method), Path: ascii(e.Path),
		Tool: ascii(cmp.Or(e.Tool, s.tool)), Param: ascii(e.Param), Program: ascii(e.Program),
	}
	if s.parent != nil || e.Kind == audit.Tool {
		d.Call = s.currentCall()
	}
	if e.Protocol != 0 {
		d.Protocol = e.Protocol.String()
	}
	limit := maxText
	if e.Reason == reason.InternalError {
		limit = maxStack
	}
	taints := e.Taints
	if e.Reason == rules.ReasonTainted {
		taints = s.Supposed(s.Policy())
	}
	entry := audit.Entry{Decision: d, Count: e.Count, Detail: asciiUpTo(cmp.Or(e.Cause, e.Detail), limit), Taints: taints.List()}
	if e.Arguments != "" {
		entry.Story = &audit.Story{Arguments: e.Arguments}
	}
	return entry
}

func ascii(text string) string { return asciiUpTo(text, maxText) }

func asciiUpTo(text string, limit int) string {
	if len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return text
	}
	quoted := strconv.QuoteToASCII(plain.Clip(text, limit))
	return quoted[1 : len(quoted)-1]
}
