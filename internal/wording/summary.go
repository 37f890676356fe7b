package wording

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"postern/internal/audit"
	"postern/internal/net/address"
	"postern/internal/plain"
	"postern/internal/session"
	"postern/rules"
)

// maxListed keeps a summary short enough to read.
const maxListed = 8

// Summary tells what a session was refused, and why it was killed. It is empty
// if nothing was refused.
func Summary(s *session.Session, auditPath string) string {
	text := Refusals(s)
	if text != "" {
		text = "postern: " + text
	}
	if e := s.Killed(); e != nil {
		text += Killed(*e, s.Policy())
	}
	if text != "" {
		text += LogPlace(auditPath)
	}
	return text
}

// Refusals lists what a session was refused before any kill, and is empty if that is nothing.
func Refusals(s *session.Session) string {
	var text strings.Builder
	refusals, total := s.Refusals()
	if total > 0 {
		fmt.Fprintf(&text, "refused %s:\n", plain.Count(total, "attempt"))
	}
	for _, r := range refusals[:min(len(refusals), maxListed)] {
		text.WriteString(describe(r, s.Policy()))
		total -= r.Times
	}
	if total > 0 {
		fmt.Fprintf(&text, "  and %d more\n", total)
	}
	return text.String()
}

// Killed says what ended a session.
func Killed(e session.Event, policy *rules.Policy) string {
	return fmt.Sprintf("postern: killed by %s:\n%s", e.Rule, describe(Single(e), policy))
}

// LogPlace says where the audit log is.
func LogPlace(path string) string { return "postern: audit log: " + plain.Text(path) + "\n" }

// Single makes a Refusal of one event.
func Single(e session.Event) session.Refusal {
	return session.Refusal{Event: e, Times: 1, Ports: []uint16{e.Port}, Lowest: e.Port, Highest: e.Port}
}

func describe(r session.Refusal, policy *rules.Policy) string {
	why := Why(r.Decision)
	if r.Kind == audit.Tool {
		why = plain.Text(r.Detail)
	}
	line := fmt.Sprintf("  %s: %s (%s)", subject(r), why, r.Reason)
	if r.Times > 1 {
		line += fmt.Sprintf(", %d times", r.Times)
	}
	if r.DryRun {
		line += "; without dry_run, " + r.Rule + " would have killed the run"
	}
	if remedy := Remedy(r, policy); remedy != "" && r.Kind != audit.Tool {
		line += "\n    to allow it: " + remedy
	}
	return line + "\n"
}

func subject(r session.Refusal) string {
	switch {
	case r.Kind == audit.Tool && r.Tool != "":
		return "a call of " + plain.Text(plain.Clip(r.Tool, 80))
	case r.Kind == audit.Session:
		return "the session"
	case r.Kind == audit.DNS && r.ShownName() == "":
		return "a lookup"
	case r.Kind == audit.DNS && r.Address.IsValid():
		return fmt.Sprintf("lookup of %s (%s)", r.ShownName(), r.Address)
	case r.Kind == audit.DNS:
		return "lookup of " + plain.Clip(r.ShownName(), 260)
	case r.BadName != "":
		return fmt.Sprintf(`"%s"`, plain.Clip(r.ShownName(), 80))
	case !r.Name.IsValid() && !r.Address.IsValid():
		return "traffic"
	}
	host := r.Name.String()
	if host == "" {
		host = r.Address.String()
	}
	if r.Method != "" && r.Path != "" && r.Reason != rules.ReasonNoRule {
		return plain.Text(plain.Clip(r.Method, 20) + " " + target(r.Protocol, host, strings.Join(ports(r), ",")) + plain.Clip(r.Path, 120))
	}
	return target(r.Protocol, host, strings.Join(ports(r), ","))
}

func ports(r session.Refusal) []string {
	if r.MorePorts {
		return []string{fmt.Sprintf("%d-%d", max(1, r.Lowest), r.Highest)}
	}
	var list []string
	for _, port := range r.Ports {
		if port != 0 {
			list = append(list, strconv.Itoa(int(port)))
		}
	}
	return list
}

func target(protocol rules.Protocol, host, ports string) string {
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

// Remedy gives the flag or the change of policy that would allow what was
// refused. It is empty where none would.
func Remedy(r session.Refusal, policy *rules.Policy) string {
	rule := fmt.Sprintf("rule %q", r.Rule)
	if position := policy.Position(r.Rule); position != "" {
		rule += " at " + position
	}
	if r.Tool != "" && r.Reason == rules.ReasonNoRule {
		return fmt.Sprintf("name a rule that allows it in the rules of tool %q", r.Tool)
	}
	switch r.Reason {
	case rules.ReasonDenyRule, rules.ReasonKillRule:
		return "change " + rule + ", which no allow rule can override"
	case rules.ReasonOutOfScope:
		if r.Address.IsValid() {
			return "--scope " + r.Address.String() + ", and a rule that allows it"
		}
		return "add the name's addresses with --scope"
	case rules.ReasonPrivateAddress, rules.ReasonOutsideResolvesTo:
		if policy.Position(r.Rule) != "" {
			return fmt.Sprintf("add %q to resolves_to in %s", r.Address, rule)
		}
		return allowFlags(r, r.Address.String())
	case rules.ReasonGuardedAddress, session.ReasonNameRequired, session.ReasonBadReply:
		return allowFlags(r, r.Address.String())
	case rules.ReasonNoRule, rules.ReasonQUIC, session.ReasonAskTimeout:
		// A name admits only public addresses.
		if r.Name.IsValid() && (r.Address == netip.Addr{} || address.Classify(r.Address, r.Own).Public) {
			return allowFlags(r, r.Name.String())
		}
		return allowFlags(r, r.Address.String())
	case rules.ReasonLimitExceeded:
		return "raise " + plain.Text(r.Rule)
	case rules.ReasonTunnelling:
		return `list the names in a rule, or raise max_bytes in dns { tunnelling { ... } }`
	case rules.ReasonNameMismatch:
		return "have the client look that name up and connect to its address"
	case rules.ReasonRequestNotAllowed:
		return "widen methods, paths or git in " + rule
	case rules.ReasonSignature:
		if name := strings.TrimPrefix(r.Rule, "signature."); !strings.HasPrefix(name, "secret.") {
			return fmt.Sprintf(`signature %q { action = "off" }`, name)
		}
	case session.ReasonServerCertificate:
		return "name the CA that signed it in upstream.ca_file"
	case session.ReasonNotInspectable:
		return "give the rules with methods, paths, git or inspect only the ports that speak HTTP"
	case rules.ReasonDNSPort:
		return "set direct_dns = true in an allow rule with that address"
	case session.ReasonICMPUnavailable:
		return PingFix
	}
	return ""
}

// PingFix is how to let an ordinary user's postern relay pings.
const PingFix = `sudo sysctl net.ipv4.ping_group_range="0 2147483647"`

func allowFlags(r session.Refusal, host string) string {
	list := ports(r)
	switch {
	case r.Kind == audit.DNS && r.Name.IsValid(), r.Protocol == rules.ICMP:
		list = []string{""}
	case r.Protocol != rules.TCP && r.Protocol != rules.UDP:
		return ""
	}
	var flags []string
	for _, port := range list {
		value := target(r.Protocol, host, port)
		if strings.Contains(value, "[") {
			value = "'" + value + "'"
		}
		flags = append(flags, "--allow "+value)
	}
	return strings.Join(flags, " ")
}
