package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"postern/internal/operator/control"
	"postern/internal/reason"
	"postern/internal/review/learn"
	"postern/internal/session"
	"postern/rules"
)

// Pending lists the questions that wait, the oldest first.
func (s *Supervisor) Pending() (list []control.Pending) {
	for _, m := range s.members() {
		for _, p := range m.Session.Pending() {
			list = append(list, describePending(m.Session, p))
		}
	}
	slices.SortFunc(list, func(a, b control.Pending) int { return a.Since.Compare(b.Since) })
	return list
}

// Answer approves or rejects one.
func (s *Supervisor) Answer(id string, approve bool) (control.Pending, error) {
	for _, m := range s.members() {
		if p, found := m.Session.Answer(strings.ToLower(id), approve); found {
			if approve && s.config.Clients != nil {
				s.config.Clients.Approved(m, p)
			}
			return describePending(m.Session, p), nil
		}
	}
	return control.Pending{}, fmt.Errorf("nothing waits as %q; it may have timed out: postern ctl pending lists what does", id)
}

// Always approves one, once its rule is in the file of --remember.
func (s *Supervisor) Always(id string) (control.Pending, error) {
	for _, p := range s.Pending() {
		if !strings.EqualFold(p.ID, id) {
			continue
		}
		if s.config.Remember == "" {
			return p, errors.New("there is no file to remember it in: approve it without --always, and add the rule that is printed to the policy")
		}
		if err := learn.Remember(s.config.Remember, p.AsRule, s.config.Input); err != nil {
			return p, err
		}
	}
	return s.Answer(id, true)
}

// Approvals lists what has been approved, and still holds.
func (s *Supervisor) Approvals() (list []control.Pending) {
	for _, m := range s.members() {
		for _, p := range m.Session.Approvals() {
			list = append(list, describePending(m.Session, p))
		}
	}
	slices.SortFunc(list, func(a, b control.Pending) int { return a.Since.Compare(b.Since) })
	return list
}

// Withdraw takes an approval back, and cuts the flows that rest on it.
func (s *Supervisor) Withdraw(id string) (revoked int, err error) {
	for _, m := range s.members() {
		if revoked, found := m.Session.Withdraw(strings.ToLower(id)); found {
			if s.config.Clients != nil {
				s.config.Clients.Withdrawn(strings.ToLower(id))
			}
			return revoked, s.flush()
		}
	}
	return 0, fmt.Errorf("there is no approval %q: postern ctl approvals lists them", id)
}

func describePending(s *session.Session, p session.Pending) control.Pending {
	asked := s.Policy().Rule(p.Rule)
	f := p.Awaited.Flow()
	f.Source, f.Own = p.Source, p.Own
	if f.Method != "" || asked.ResolvesTo == nil { // which the rule needs, if it is not public
		f.Address = p.Address
	}
	if p.Unpinned {
		p.Name = rules.Name{}
	}
	return control.Pending{
		ID: p.ID, Session: s.ID(), Source: p.Source, Name: p.Name.String(), Address: p.Address, Port: p.Port, Protocol: p.Protocol.String(),
		Method: f.Method, Path: f.Path, Program: p.Program,
		Rule: p.Rule, Count: p.Times, Since: p.Since, Expires: p.Expires, AsRule: reason.AsRule(f, s.Policy().Speaker(f.Source).Name, asked),
	}
}
