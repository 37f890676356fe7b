package supervisor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"postern/internal/lang/outline"
	"postern/internal/operator/control"
	"postern/internal/reason"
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
	var leads []netip.Prefix
	if i := slices.IndexFunc(written.Rules, func(r outline.Rule) bool { return r.Name == p.Rule }); i >= 0 {
		leads = written.Rules[i].ResolvesTo
	}
	return control.Pending{
		ID: p.ID, Session: s.ID(), Source: p.Source, Name: p.Name.String(), Address: p.Address, Port: p.Port, Protocol: p.Protocol.String(),
		Rule: p.Rule, Count: p.Times, Since: p.Since, Expires: p.Expires, AsRule: reason.AsRule(p.Flow, leads),
	}
}
