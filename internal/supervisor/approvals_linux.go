package supervisor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/internal/operator/control"
	"postern/internal/session"
	"postern/rules"
)

// Pending lists the questions that wait, the oldest first.
func (s *Supervisor) Pending() (list []control.Pending) {
	written := sync.OnceValue(s.Session.Policy().Outline) // it copies the policy, and a console asks every second
	for _, m := range s.members() {
		for _, p := range m.Session.Pending() {
			list = append(list, describePending(m.Session, p, written()))
		}
	}
	slices.SortFunc(list, func(a, b control.Pending) int { return a.Since.Compare(b.Since) })
	return list
}

// Answer approves or rejects one.
func (s *Supervisor) Answer(id string, approve bool) (control.Pending, error) {
	for _, m := range s.members() {
		if p, found := m.Session.Answer(strings.ToLower(id), approve); found {
			return describePending(m.Session, p, m.Session.Policy().Outline()), nil
		}
	}
	return control.Pending{}, fmt.Errorf("nothing waits as %q; it may have timed out: postern ctl pending lists what does", id)
}

func describePending(s *session.Session, p session.Pending, written *outline.Policy) control.Pending {
	if p.Unpinned {
		p.Name = rules.Name{}
	}
	return control.Pending{
		ID: p.ID, Session: s.ID(), Source: p.Source, Name: p.Name.String(), Address: p.Address, Port: p.Port, Protocol: p.Protocol.String(),
		Rule: p.Rule, Count: p.Times, Since: p.Since, Expires: p.Expires, AsRule: asRule(p, written),
	}
}

// asRule writes an approval as a rule. Names and addresses hold nothing that HCL would need escaped.
func asRule(p session.Pending, written *outline.Policy) string {
	label, lines := cmp.Or(p.Name.String(), p.Address.String()), [][2]string{}
	add := func(attribute, value string) { lines = append(lines, [2]string{attribute, value}) }
	if p.Name.IsValid() {
		add("domains", fmt.Sprintf("%q", p.Name))
	} else {
		add("cidrs", fmt.Sprintf("%q", p.Address))
	}
	var leads []string
	for _, r := range written.Rules {
		for _, prefix := range r.ResolvesTo {
			if r.Name == p.Rule {
				leads = append(leads, fmt.Sprintf("%q", prefix))
			}
		}
	}
	if p.Name.IsValid() && p.Address.IsValid() && !address.Classify(p.Address, p.Own).Public {
		leads = []string{fmt.Sprintf("%q", p.Address)}
	}
	if leads != nil {
		add("resolves_to", strings.Join(leads, ", "))
	}
	label = label[max(0, len(label)-90):]
	if p.Protocol != rules.ICMP {
		label += fmt.Sprint(":", p.Port)
		add("ports", fmt.Sprint(p.Port))
	}
	if p.Protocol != rules.TCP {
		label = p.Protocol.String() + "://" + label
		add("protocols", fmt.Sprintf("%q", p.Protocol))
	}
	if p.Source.IsValid() {
		add("sources", fmt.Sprintf("%q", p.Source))
	}
	text, width := fmt.Sprintf("allow %q {\n", label), 0
	for _, line := range lines {
		width = max(width, len(line[0]))
	}
	for _, line := range lines {
		text += fmt.Sprintf("  %-*s = [%s]\n", width, line[0], line[1])
	}
	return text + "}\n"
}
