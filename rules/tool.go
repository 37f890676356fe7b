package rules

import (
	"net/netip"
	"slices"

	"postern/internal/lang/tooling"
	"postern/internal/net/address"
)

// tools is what a policy says to the agent runner.
type tools struct {
	config   tooling.Config
	switches map[string][]killSwitch
	// Only one tool's own policy has its name, and where the model's server listens.
	name   string
	barred []netip.AddrPort
}

// Tooling returns the blocks that only the agent runner acts on. Its type is internal, and no promise.
func (p *Policy) Tooling() *tooling.Config { return &p.tools.config }

// Scope lists the CIDRs outside which no allow rule matches. It is nil if there is no such limit.
func (p *Policy) Scope() []netip.Prefix { return p.scopeCIDRs }

// InScope reports whether the scope, if there is one, holds the address.
func (p *Policy) InScope(a netip.Addr) bool { return !p.scope.limits(a) }

// ForTool returns the policy for one tool's calls: its own allow rules, scope and
// kill switches, and everything that refuses. No rule opens the barred destinations;
// one on loopback stands for that port on every address of this machine.
func (p *Policy) ForTool(name string, barred []netip.AddrPort) *Policy {
	tool := p.tools.config.Tool(name)
	if tool == nil {
		tool = new(tooling.Tool)
	}
	narrowed := *p
	narrowed.tools.name, narrowed.tools.barred = name, barred
	narrowed.switches = slices.Concat(p.switches, p.tools.switches[name])
	narrowed.compile(slices.DeleteFunc(slices.Clone(p.drafts), func(d *draft) bool {
		return d.verdict.grants() && !slices.Contains(tool.Rules, d.name)
	}), intersect(p.scopeCIDRs, tool.Scope))
	return &narrowed
}

// ToolName is the name that ForTool was given, or empty.
func (p *Policy) ToolName() string { return p.tools.name }

// intersect joins two scopes, of which nil is no limit.
func intersect(a, b []netip.Prefix) []netip.Prefix {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	both := []netip.Prefix{}
	for _, x := range a {
		for _, y := range b {
			if x.Overlaps(y) {
				both = append(both, slices.MaxFunc([]netip.Prefix{x, y}, func(x, y netip.Prefix) int { return x.Bits() - y.Bits() }))
			}
		}
	}
	return both
}

func (t *tools) bars(f Flow) bool {
	for _, server := range t.barred {
		inner, _ := address.Embedded(f.Address)
		local := f.Own || f.Address.IsLoopback() || f.Address.IsUnspecified()
		if f.Port == server.Port() && (f.Address == server.Addr() || inner == server.Addr() || local && server.Addr().IsLoopback()) {
			return true
		}
	}
	return false
}

// DecideRefusedCall says whether refusing a tool call ends the session.
func (p *Policy) DecideRefusedCall(reason Reason) Decision {
	if reason == ReasonTainted {
		return Decision{Reason: reason}
	}
	return p.trip(Decision{Reason: reason}, onRefusedToolCall, netip.Addr{})
}

// DecideSignature is the decision on a match of the named signature.
func (p *Policy) DecideSignature(name string, kills bool, source netip.Addr) Decision {
	return p.refuse("signature."+name, ReasonSignature, kills, source)
}

// DecideTokens judges a session whose model has generated so many tokens, and
// says how many more it may, or -1 for any number.
func (p *Policy) DecideTokens(generated int64) (d Decision, left int64) {
	d, left = Decision{Verdict: Allow}, -1
	for _, s := range p.switches {
		if s.armed[onTokenBudget] == "" || s.isLimited() {
			continue
		}
		if generated > s.tokens && (d.Verdict != Kill || d.DryRun && !s.dryRun) {
			d = Decision{Verdict: Kill, Rule: s.armed[onTokenBudget], Reason: ReasonTokenBudget, DryRun: s.dryRun}
		}
		if room := max(0, s.tokens-generated); !s.dryRun && (left < 0 || room < left) {
			left = room
		}
	}
	return d, left
}

// ForAgentOnly names the kill switch settings that mean nothing without a model.
func (p *Policy) ForAgentOnly() (names []string) {
	for _, s := range p.switches {
		names = append(names, s.armed[onRefusedToolCall], s.armed[onTokenBudget])
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
