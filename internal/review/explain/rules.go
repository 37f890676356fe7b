package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/rules"
)

// Rule is a rule that matches the target, or nearly does.
type Rule struct {
	Rule     string `json:"rule"`
	Verdict  string `json:"verdict"`
	Position string `json:"position,omitempty"`
	Entry    string `json:"entry"`
	Won      bool   `json:"won,omitempty"`
	// Miss is a stable code for what keeps a rule from matching.
	Miss outline.Miss `json:"miss,omitempty"`
	Why  string       `json:"why"`
}

func (r Rule) String() string {
	if r.Position != "" {
		r.Position = " at " + r.Position
	}
	return fmt.Sprintf("%s %q%s, by %s: %s", r.Verdict, r.Rule, r.Position, r.Entry, r.Why)
}

func weigh(policy *rules.Policy, f rules.Flow, e rules.Decision) (matches, misses []Rule) {
	traced := policy.Trace(f)
	rank := func(m outline.Match) int { return slices.Index([]string{"kill", "deny", "allow", "ask"}, m.Verdict) }
	slices.SortFunc(traced, func(a, b outline.Match) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Rule, b.Rule)) })

	for _, m := range traced {
		r := Rule{Rule: m.Rule, Verdict: m.Verdict, Position: policy.Position(m.Rule), Entry: m.Entry, Miss: m.Miss}
		if m.Miss != "" {
			r.Why = plain.Text(whyNot(m, policy.Rule(m.Rule), f))
			misses = append(misses, r)
			continue
		}
		byRule := string(e.Reason) == e.Verdict.String()+"_rule"
		r.Won = byRule && m.Rule == e.Rule
		switch {
		case r.Won:
			r.Why = "wins"
		case !byRule:
			r.Why = "does not decide, since " + reason.Sentence(e.Reason)
		case m.Verdict == e.Verdict.String():
			r.Why = "agrees, and the first by name is reported"
		default:
			r.Why = fmt.Sprintf("loses, since %s beats %s", e.Verdict, m.Verdict)
		}
		matches = append(matches, r)
	}
	return matches, misses
}

func whyNot(m outline.Match, r outline.Rule, f rules.Flow) string {
	switch m.Miss {
	case outline.MissName:
		if strings.HasPrefix(m.Entry, "*.") {
			return "a wildcard covers only the names below it"
		}
		return "a name without *. does not cover those below it"
	case outline.MissExcept:
		return "except takes it out"
	case outline.MissSource:
		return "only for the sources " + few(r.Sources, netip.Prefix.String) + " (--source asks as a client)"
	case outline.MissClient:
		return "only for the clients " + few(r.Clients.Written, plain.Text) + " (--client asks as one)"
	case outline.Miss(rules.ReasonTainted):
		return "it holds only without the taints " + string(r.Unless)
	case outline.MissTaint:
		return "it holds only with one of the taints " + string(r.If)
	case outline.Miss(rules.ReasonExpired):
		return "it expired at " + r.Expires.Format(time.RFC3339)
	case outline.MissLookup:
		return "a rule limited to ports, protocols or requests does not stop a lookup"
	case outline.MissProtocol:
		return "not for " + f.Protocol.String()
	case outline.MissPort:
		return "only for the ports " + few(r.Ports, ports)
	case outline.MissRequest:
		return "only for " + few(r.Requests, requests)
	}
	return reason.Sentence(rules.Reason(m.Miss))
}

func ports(p outline.PortRange) string {
	if p.Low == p.High {
		return strconv.Itoa(int(p.Low))
	}
	return fmt.Sprintf("%d-%d", p.Low, p.High)
}

func requests(r outline.Request) string {
	return cmp.Or(strings.Join(r.Methods, " or "), "any method") + " on " + cmp.Or(few(r.Paths, plain.Text), "any path")
}

// few lists the first entries of what may be a long list.
func few[T any](list []T, show func(T) string) string {
	const most = 4
	var words []string
	for _, item := range list[:min(len(list), most)] {
		words = append(words, show(item))
	}
	if len(list) > most {
		words = append(words, fmt.Sprintf("and %d more", len(list)-most))
	}
	return strings.Join(words, ", ")
}
