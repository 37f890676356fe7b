package judge

import (
	"postern/rules"
)

// Carry is what the data path is to do next. The zero Carry refuses.
type Carry uint8

// The ways to carry a flow.
const (
	// Refuse tells the client so, and Ignore does not.
	Refuse Carry = iota
	Ignore
	// Hold waits for an operator, and Resolve for the name's addresses. Then the judge is asked again.
	Hold
	Resolve
	// Forward may be left to a gateway's kernel. Relay must pass through postern, but nothing more is read.
	Forward
	Relay
	// Peek dials at once, and ReadFirst only after the client's opening. Both ask again with that opening.
	Peek
	ReadFirst
	// ReadBody asks again with what the request's body asks for.
	ReadBody
	// Inspect ends the client's TLS here, and asks again with each request in it.
	Inspect
	// ToResolver gives a packet to postern's resolver, and Reset answers one whose flow is over. Neither is recorded.
	ToResolver
	Reset
)

// Plan is the judge's answer.
type Plan struct {
	// Flow is what the Decision is about. Of the names that the client could mean, it has the one that decided.
	rules.Flow
	rules.Decision
	Carry Carry
	// BadName is what the client gave as a name, if that was not one.
	BadName string
	// Suffix is the search suffix that a lookup is forgiven, which its session must remember.
	Suffix   rules.Name
	Question Question
}

// Refused returns the plan as a refusal for the given reason. A kill stays a kill.
// This is how the data path turns down what it cannot carry; it has no way to allow.
func (p Plan) Refused(reason rules.Reason) Plan {
	p.refuse(reason)
	return p
}

func (p *Plan) refuse(reason rules.Reason) {
	if p.Verdict != rules.Kill {
		p.Decision = rules.Decision{}
	}
	if !p.Forbids() {
		p.Reason = reason
	}
	p.Carry = Refuse
}

// Passes reports whether the client gets through, with an operator's approval or without.
func (p *Plan) Passes() bool { return p.Verdict == rules.Allow || p.Verdict == rules.Ask }

// Screens reports whether a signature refuses the request. What goes to a host port does not leave the machine.
func (p *Plan) Screens() bool { return p.Question.Way != HostPort }
