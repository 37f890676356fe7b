package supervisor

import (
	"fmt"
	"strconv"
	"strings"

	"postern/internal/audit"
	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/internal/reason"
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
		text += Killed(*e)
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
		text.WriteString(describe(r))
		if s.Killed() == nil || s.Killed().Reason == reason.Operator { // what led up to a kill is as suspect as the kill
			text.WriteString(advise(r, s.Policy()))
		}
		total -= r.Times
	}
	if total > 0 {
		fmt.Fprintf(&text, "  and %d more\n", total)
	}
	return text.String()
}

// Lacking lists what a command that failed was not given, each with its flag.
func Lacking(missed []outline.Lack) (text string) {
	for _, m := range missed[:min(len(missed), maxListed)] {
		text += plain.Text(fmt.Sprintf("  %s: %s", m.What, strings.TrimSpace(m.Flag+" "+plain.Word(m.Value)))) + "\n"
	}
	if text == "" {
		return ""
	}
	return "postern: the command failed, and may have missed:\n" + text
}

// Killed says what ended a session.
func Killed(e session.Event) string {
	return fmt.Sprintf("postern: killed by %s:\n%s", e.Rule, describe(session.Refused{Event: e, Ports: []uint16{e.Port}}))
}

// LogPlace says where the audit log is.
func LogPlace(path string) string { return "postern: audit log: " + plain.Text(path) + "\n" }

func describe(r session.Refused) string {
	why := reason.Sentence(r.Reason)
	if r.Kind == audit.Tool {
		why = plain.Text(r.Detail)
	} else if r.Cause != "" {
		why += ": " + plain.Text(r.Cause)
	}
	line := fmt.Sprintf("  %s: %s (%s)", attempted(r), why, r.Reason)
	if r.Program != "" {
		line += ", from " + plain.Text(r.Program)
	}
	if r.Times > 1 {
		line += fmt.Sprintf(", %d times", r.Times)
	}
	if r.DryRun {
		line += "; without dry_run, " + r.Rule + " would have killed the run"
	}
	return line + "\n"
}

func advise(r session.Refused, policy *rules.Policy) string {
	toProxy := r.Unpinned && r.Question.Request != nil && r.Question.Request.ToProxy
	fix := reason.Fix(reason.Attempt{Flow: r.Flow, Decision: r.Decision, Tool: r.Tool, Ports: ports(r), ToProxy: toProxy}, policy)
	if fix == "" || r.Kind == audit.Tool {
		return ""
	}
	return "    to allow it: " + strings.ReplaceAll(fix, "\n", "\n      ") + "\n"
}

func attempted(r session.Refused) string {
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
		return plain.Text(plain.Clip(r.Method, 20) + " " + reason.Target(r.Protocol, host, strings.Join(ports(r), ",")) + plain.Clip(r.Path, 120) + plain.Clip(r.Action.Fragment(), 120))
	}
	return reason.Target(r.Protocol, host, strings.Join(ports(r), ","))
}

func ports(r session.Refused) []string {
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
