package reason

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"postern/internal/lang/outline"
	"postern/internal/lang/signature"
	"postern/internal/plain"
	"postern/rules"
)

// PingFix is how to let an ordinary user's postern relay pings.
const PingFix = `sudo sysctl net.ipv4.ping_group_range="0 2147483647"`

// Attempt is something that was refused. A flow with no protocol is a lookup.
type Attempt struct {
	rules.Flow
	rules.Decision
	// Tool is set for the traffic of a tool call.
	Tool string
	// Ports, if set, stands in for the flow's port. Each is a number or a range.
	Ports []string
	// ToProxy says that the client took the flow's address for a proxy, and asked that for the name.
	ToProxy bool
	// NoFlags says that the fix is for the policy file of a supervisor that is running.
	NoFlags bool
}

// Fix gives the flag or the change of policy that would allow an attempt. It is empty where none
// would, and for a kill, whose name may be the very data that was to leave. It may have several lines.
func Fix(a Attempt, policy *rules.Policy) string {
	if fix := find(a.Reason).fix; fix != nil && (a.Verdict != rules.Kill || a.DryRun) {
		return fix(a, policy)
	}
	return ""
}

// Target spells a destination as --allow takes it.
func Target(protocol rules.Protocol, host, ports string) string {
	if ports != "" {
		if strings.Contains(host, ":") {
			host = "[" + host + "]"
		}
		host += ":" + ports
	}
	switch protocol {
	case rules.TCP, 0:
		return host
	case rules.UDP, rules.ICMP:
		return protocol.String() + "://" + host
	default:
		return "IP protocol " + protocol.String() + " to " + host
	}
}

func say(text string) func(Attempt, *rules.Policy) string {
	return func(Attempt, *rules.Policy) string { return text }
}

func (a Attempt) rule(policy *rules.Policy) string {
	if position := policy.Position(a.Rule); position != "" {
		return fmt.Sprintf("rule %q at %s", a.Rule, position)
	}
	return fmt.Sprintf("rule %q", a.Rule)
}

func changeRule(a Attempt, policy *rules.Policy) string {
	return "change " + a.rule(policy) + ", which no allow rule can override"
}

func extendRule(a Attempt, policy *rules.Policy) string {
	return "move expires on in " + a.rule(policy)
}

// matches reports whether the attempt's rule would match another flow.
func (a Attempt) matches(f rules.Flow, policy *rules.Policy) bool {
	return slices.ContainsFunc(policy.Trace(f), func(m outline.Match) bool { return m.Rule == a.Rule && m.Miss == "" })
}

func widenRequests(a Attempt, policy *rules.Policy) string {
	decoded := a.Flow
	decoded.Path = strings.ReplaceAll(a.Path, "%2F", "/")
	if start, rest, found := strings.Cut(a.Path, "%2F"); found && len(start) < maxLabel && a.matches(decoded, policy) {
		pattern := start + "%2F*"
		if strings.Contains(rest, "/") {
			pattern += "*"
		}
		return fmt.Sprintf("add %q to paths in %s, since %%2F is no separator", pattern, a.rule(policy))
	}
	return "widen methods, paths or git in " + a.rule(policy)
}

func addAction(a Attempt, policy *rules.Policy) string {
	name := plain.Clip(a.Action.Name(), 128)
	if branch, isBranch := strings.CutPrefix(name, "refs/heads/"); isBranch && a.Action.Is(outline.Update) {
		return fmt.Sprintf("add %+q to branches in %s", branch, a.rule(policy))
	}
	if a.Action.Is(outline.Invoke) {
		return fmt.Sprintf("add %+q to tools in %s", name, a.rule(policy))
	}
	return "remove branches from " + a.rule(policy)
}

func raiseLimit(a Attempt, _ *rules.Policy) string { return "raise " + plain.Text(a.Rule) }

func widenScope(a Attempt, _ *rules.Policy) string {
	if a.Address.IsValid() {
		return "--scope " + a.Address.String() + ", and a rule that allows it"
	}
	return "add the name's addresses with --scope"
}

func turnOffSignature(a Attempt, policy *rules.Policy) string {
	switch name := falseAlarm(a.Decision); {
	case name == "":
		return ""
	case slices.ContainsFunc(policy.Tooling().Signatures, func(s signature.Signature) bool { return s.Name == name }):
		return fmt.Sprintf(`set action = "off" in signature %q`, name)
	default:
		return fmt.Sprintf(`signature %q { action = "off" }`, name)
	}
}

// falseAlarm names the signature behind a refusal, if that could be wrong. The value of a secret cannot be.
func falseAlarm(d rules.Decision) string {
	name, found := strings.CutPrefix(d.Rule, "signature.")
	if !found || d.Reason != rules.ReasonSignature || strings.HasPrefix(name, "secret.") {
		return ""
	}
	return name
}

func allowAnswer(a Attempt, policy *rules.Policy) string {
	unresolved := a.Flow
	unresolved.Address = netip.Addr{}
	switch {
	case !a.matches(unresolved, policy):
		return a.newRule(policy)
	case policy.Position(a.Rule) != "":
		return fmt.Sprintf("add %q to resolves_to in %s", a.Address, a.rule(policy))
	}
	return allowAddress(a, policy)
}

func (a Attempt) newRule(policy *rules.Policy) string {
	a.Method = "" // the name's address is what is lacking
	return a.ruleFor(policy)
}

func (a Attempt) ruleFor(policy *rules.Policy) string {
	return "add this rule to the policy\n" + strings.TrimSpace(AsRule(a.Flow, policy.Speaker(a.Source).Name, outline.Rule{}))
}

func stateName(a Attempt, policy *rules.Policy) string {
	if a.ToProxy {
		return allowAddress(a, policy) + "\nsince that is a proxy, postern then cannot judge what is fetched through it"
	}
	return "have the client look that name up and connect to its address"
}

func allowIt(a Attempt, policy *rules.Policy) string {
	switch {
	case a.Tool != "" && a.Reason == rules.ReasonNoRule:
		return fmt.Sprintf("name a rule that allows it in the rules of tool %q", a.Tool)
	case a.ToProxy:
		return stateName(a, policy)
	case a.Method != "" && a.Reason != rules.ReasonNoRule:
		return a.ruleFor(policy)
	case !a.Name.IsValid(), leadsInside(a.Flow) && policy.Zone(a.Name) != nil:
		return allowAddress(a, policy)
	case leadsInside(a.Flow):
		return a.newRule(policy)
	}
	flags := a.flags(a.Name.String())
	if a.NoFlags && flags != "" {
		flags = a.newRule(policy)
	}
	if suffix, icann := publicsuffix.PublicSuffix(a.Name.String()); flags != "" && !a.Address.IsValid() && !icann && !strings.Contains(suffix, ".") {
		flags += "\nif it leads to a private address, write a rule with domains and resolves_to instead"
	}
	return flags
}

func allowAddress(a Attempt, policy *rules.Policy) string {
	flags := a.flags(a.Address.String())
	if a.NoFlags && flags != "" {
		a.Name = rules.Name{}
		return a.newRule(policy)
	}
	return flags
}

func (a Attempt) flags(host string) string {
	ports := a.Ports
	switch {
	case a.Protocol == 0 && a.Name.IsValid(), a.Protocol == rules.ICMP:
		ports = []string{""}
	case a.Protocol != rules.TCP && a.Protocol != rules.UDP:
		return ""
	case ports == nil && a.Port != 0:
		ports = []string{fmt.Sprint(a.Port)}
	}
	var flags []string
	for _, port := range ports {
		value := Target(a.Protocol, host, port)
		if strings.Contains(value, "[") {
			value = "'" + value + "'"
		}
		flags = append(flags, "--allow "+value)
	}
	return strings.Join(flags, " ")
}
