package reason

import (
	"fmt"
	"strings"

	"postern/internal/net/address"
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
}

// Fix gives the flag or the change of policy that would allow an attempt. It is empty where none would.
func Fix(a Attempt, policy *rules.Policy) string {
	if fix := find(a.Reason).fix; fix != nil {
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

func widenRequests(a Attempt, policy *rules.Policy) string {
	return "widen methods, paths or git in " + a.rule(policy)
}

func raiseLimit(a Attempt, _ *rules.Policy) string { return "raise " + plain.Text(a.Rule) }

func widenScope(a Attempt, _ *rules.Policy) string {
	if a.Address.IsValid() {
		return "--scope " + a.Address.String() + ", and a rule that allows it"
	}
	return "add the name's addresses with --scope"
}

func turnOffSignature(a Attempt, _ *rules.Policy) string {
	if name := strings.TrimPrefix(a.Rule, "signature."); !strings.HasPrefix(name, "secret.") {
		return fmt.Sprintf(`signature %q { action = "off" }`, name)
	}
	return ""
}

func allowAnswer(a Attempt, policy *rules.Policy) string {
	if policy.Position(a.Rule) != "" {
		return fmt.Sprintf("add %q to resolves_to in %s", a.Address, a.rule(policy))
	}
	return allowAddress(a, policy)
}

func allowIt(a Attempt, policy *rules.Policy) string {
	switch {
	case a.Tool != "" && a.Reason == rules.ReasonNoRule:
		return fmt.Sprintf("name a rule that allows it in the rules of tool %q", a.Tool)
	case a.Name.IsValid() && (!a.Address.IsValid() || address.Classify(a.Address, a.Own).Public): // a name admits only public addresses
		return a.flags(a.Name.String())
	}
	return allowAddress(a, policy)
}

func allowAddress(a Attempt, _ *rules.Policy) string { return a.flags(a.Address.String()) }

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
