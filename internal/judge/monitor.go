package judge

import (
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/rules"
)

// The rules that a monitored decision names. They say which kind of rule would have admitted the flow.
const (
	MonitoredName    = "--monitor domains"
	MonitoredAddress = "--monitor cidrs"
	MonitoredInbound = "--monitor inbound"
)

// Monitored reports whether the plan passes only because its client is being watched.
func (p *Plan) Monitored() bool { return p.Reason == reason.Monitor }

// lacksOnlyARule reports whether a watched client's refusal is one that a new rule is meant to mend.
func (p *Plan) lacksOnlyARule() bool {
	return p.Question.Monitored && (p.Reason == rules.ReasonNoRule || p.Reason == rules.ReasonPrivateAddress)
}

// monitor lets through what has just been refused, unless its address is guarded. It trips nothing either way.
func (j Judge) monitor(p *Plan) {
	q := &p.Question
	switch {
	case !p.Name.IsValid() && !p.Address.IsValid():
		p.Decision = rules.Decision{Reason: p.Reason}
	case p.Address.IsValid() && address.Classify(p.Address, p.Own).MinBits > 0:
		p.Decision = rules.Decision{Reason: rules.ReasonGuardedAddress}
	case p.Address.IsValid() && !j.Policy.InScope(p.Address):
		p.Decision = rules.Decision{Reason: rules.ReasonOutOfScope}
	case p.Name.IsValid() && !p.Unpinned:
		p.Decision = j.pass(q, p.Flow, rules.Decision{Verdict: rules.Allow, Rule: MonitoredName, Reason: reason.Monitor})
	default:
		p.Decision = j.pass(q, p.Flow, rules.Decision{Verdict: rules.Allow, Rule: MonitoredAddress, Reason: reason.Monitor})
	}
}
