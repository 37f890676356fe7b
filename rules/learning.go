package rules

import (
	"slices"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
	"postern/internal/net/address"
)

// The rules that a decision with ReasonLearning names. They say which kind of
// rule would have admitted the flow.
const (
	LearnedByName    = "--learn domains"
	LearnedByAddress = "--learn cidrs"
)

// learning is what a policy lets through although no rule matches.
type learning struct {
	addresses, names bool
	// limited holds the names of allow rules with methods or paths, which another port must not get round.
	limited nameSet
	// limitedPorts holds the ports of rules with methods or paths, where a flow by address would pass unread.
	limitedPorts portset.Set
}

func (p *Policy) startLearning() {
	// No query may leave for a name that can only lead outside the scope.
	p.learning = learning{addresses: true, names: p.scope == nil || slices.ContainsFunc(p.scopeCIDRs, address.HasPublic)}
	var limited []outline.Pattern
	var ports []portset.Range
	for i, d := range p.drafts {
		if d.requests != nil {
			ports = append(ports, p.rules[i].ports...)
		}
		if d.verdict == Allow && d.requests != nil {
			limited = append(limited, d.allDomains()...)
		}
	}
	p.learning.limited, p.learning.limitedPorts = newNameSet(limited), portset.New(ports)
	// A flow that passed unread would be learned by its address.
	p.refusesByName = true
}

// learns admits a public destination, and reports whether it has decided. The
// caller has seen to deny and kill rules, the scope and port 53.
func (p *Policy) learns(m *match) (Decision, bool) {
	resolved, named := m.Address.IsValid(), m.Name.IsValid() && !m.Unpinned
	switch {
	case !p.learning.addresses, m.lapsed != nil, m.nearReason == ReasonOutsideResolvesTo, !m.lookup && p.learning.limited.contains(m.Name):
	case !m.lookup && m.Protocol != TCP && m.Protocol != UDP && m.Protocol != ICMP:
	case resolved && !m.class.Public:
		if named && m.lookup && m.near == nil {
			return Decision{Reason: ReasonPrivateAddress}, true
		}
	case named && (resolved || p.learning.names):
		return Decision{Verdict: Allow, Rule: LearnedByName, Reason: ReasonLearning}, true
	case resolved && !p.learning.limitedPorts.Contains(m.Port):
		return Decision{Verdict: Allow, Rule: LearnedByAddress, Reason: ReasonLearning}, true
	}
	return Decision{}, false
}
