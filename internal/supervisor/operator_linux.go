package supervisor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/operator/control"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

func (s *Supervisor) members() []Member {
	if s.config.Clients == nil {
		return []Member{{Session: s.Session}}
	}
	return s.config.Clients.Members()
}

// Status sums the supervisor up, and says why if it is not ready.
func (s *Supervisor) Status() control.Status {
	s.mu.Lock()
	status := s.status
	s.mu.Unlock()
	status.PolicyFiles, status.Rules = append([]string{}, s.Session.Policy().Parts().All...), s.Session.Policy().Len()
	status.PolicyHash = s.Session.Policy().Parts().Hash
	for _, m := range s.members() {
		status.Sessions++
		status.Pending += len(m.Session.Pending())
		if m.Session.Killed() != nil {
			status.Quarantined++
		}
	}
	status.AuditSeq, status.AuditHead = s.log.Head()
	status.Flows = len(s.Live())
	if s.config.Clients != nil {
		status.Monitored = Monitored(s.Session.Policy())
		s.config.Clients.Describe(&status)
	}
	if err := s.log.Err(); err != nil {
		status.Problem = "the audit log cannot be written: " + err.Error()
	} else if s.config.Clients != nil {
		if err := s.config.Clients.Problem(); err != nil {
			status.Problem = err.Error()
		}
	}
	return status
}

// Monitored names the clients whose blocks say that they are only watched.
func Monitored(policy *rules.Policy) (names []string) {
	for _, c := range policy.Clients() {
		if c.Monitor {
			names = append(names, c.Name)
		}
	}
	return names
}

func (s *Supervisor) describe(m Member) control.Session {
	d := control.Session{ID: m.Session.ID(), MAC: m.MAC.String(), Addresses: append([]netip.Addr{}, m.Addresses...), State: "active"}
	source := append(slices.Clip(m.Addresses), netip.Addr{})[0]
	client := m.Session.Policy().Speaker(source)
	d.Name, d.Groups, d.Monitored = client.Name, client.Groups, m.Session.Monitored(source)
	for _, t := range m.Session.Taints() {
		d.Taints = append(d.Taints, control.Taint{Name: t.Name, Rule: t.Rule, Time: t.Time})
	}
	if e := m.Session.Killed(); e != nil {
		d.State, d.Rule, d.Reason, d.Why = "quarantined", e.Rule, string(e.Reason), why(string(e.Reason))
	}
	return d
}

// Sessions lists the sessions by identifier.
func (s *Supervisor) Sessions() (list []control.Session) {
	for _, m := range s.members() {
		d := s.describe(m)
		d.Flows = len(m.Session.Flows())
		list = append(list, d)
	}
	slices.SortFunc(list, func(a, b control.Session) int { return strings.Compare(a.ID, b.ID) })
	return list
}

// Live lists every session's live flows.
func (s *Supervisor) Live() []session.Live {
	flows := s.Session.Flows()
	for _, m := range s.members() {
		if m.Session != s.Session {
			flows = append(flows, m.Session.Flows()...)
		}
	}
	return flows
}

// Flows describes the live flows, the oldest first.
func (s *Supervisor) Flows() (list []control.Flow) {
	for _, f := range s.Live() {
		out, in := f.Bytes()
		list = append(list, control.Flow{
			ID: f.ID(), Session: f.Session().ID(), Source: f.Source, Name: f.Name.String(), Address: f.Address, Port: f.Port, Protocol: f.Protocol.String(),
			Rule: f.Rule, Inbound: f.Question.Way == judge.Inbound, Forwarded: f.Forwarded, Opened: f.Opened(), BytesOut: out, BytesIn: in,
		})
	}
	slices.SortFunc(list, func(a, b control.Flow) int { return a.Opened.Compare(b.Opened) })
	return list
}

// present takes a session's identifier, or its client's name, hardware address or address.
func (s *Supervisor) present(id string) (Member, bool) {
	mac, _ := net.ParseMAC(id)
	_, a, _ := rules.ParseHost(id)
	members := s.members()
	for _, matches := range []func(Member) bool{
		func(m Member) bool { return m.Session.ID() == id },
		func(m Member) bool {
			return id != "" && s.describe(m).Name == id || mac != nil && slices.Equal(m.MAC, mac) || slices.Contains(m.Addresses, a)
		},
	} {
		if i := slices.IndexFunc(members, matches); i >= 0 {
			return members[i], true
		}
	}
	return Member{}, false
}

// declared finds a client block in the same ways.
func (s *Supervisor) declared(id string) (outline.Client, bool) {
	mac, _ := net.ParseMAC(id)
	_, a, _ := rules.ParseHost(id)
	for _, c := range s.Session.Policy().Clients() {
		if s.config.Clients != nil && (c.Name == id || mac != nil && slices.Equal(c.MAC, mac) || slices.Contains(c.Addresses, a)) {
			return c, true
		}
	}
	return outline.Client{}, false
}

// find gives a client that has sent nothing yet a session.
func (s *Supervisor) find(id string) (Member, error) {
	if m, found := s.present(id); found {
		return m, nil
	}
	if c, found := s.declared(id); found {
		return s.config.Clients.Enrol(c)
	}
	mac, _ := net.ParseMAC(id)
	_, a, _ := rules.ParseHost(id)
	if s.Status().Shared && (a.IsValid() || len(mac) == 6) { // it may be a client of another node
		stranger := outline.Client{MAC: mac}
		if a.IsValid() {
			stranger.Addresses = []netip.Addr{a}
		}
		return s.config.Clients.Enrol(stranger)
	}
	return Member{}, fmt.Errorf("there is no session %q: postern ctl sessions lists them", id)
}

// ErrUncut says that a change is in force, though not yet in the kernel.
var ErrUncut = errors.New("the change is made, but the kernel may still forward flows that it cuts, and postern keeps trying")

// flush keeps an operator from hearing that flows are cut while their packets still pass.
func (s *Supervisor) flush() error {
	if s.config.Clients == nil {
		return nil
	}
	if err := s.config.Clients.Flush(); err != nil {
		return fmt.Errorf("%w: %w", ErrUncut, err)
	}
	return nil
}

// Kill resets a flow, or kills a session.
func (s *Supervisor) Kill(id string) error {
	const rule = "postern ctl kill"
	for _, f := range s.Live() {
		if f.ID() == id {
			f.Cut()
			e := *f.Event
			e.Decision = rules.Decision{Rule: rule, Reason: reason.Operator}
			f.Session().Record(e)
			return s.flush()
		}
	}
	m, err := s.find(id)
	switch d := (rules.Decision{Verdict: rules.Kill, Rule: rule, Reason: reason.Operator}); {
	case err != nil:
		return err
	case m.Session.Killed() == nil:
		m.Session.Record(session.Decided(audit.Session, d))
	case s.config.Clients != nil:
		s.config.Clients.KillAgain(m, d)
	}
	return s.flush()
}

// Untaint clears all of a session's taints.
func (s *Supervisor) Untaint(id string) error {
	m, err := s.find(id)
	if err != nil {
		return err
	}
	var ids []string
	for _, t := range m.Session.Taints() {
		ids = append(ids, t.ID)
	}
	switch {
	case ids == nil:
		return errors.New(m.Session.ID() + " is not tainted")
	case s.config.Clients != nil:
		return s.config.Clients.Untaint(m, ids)
	}
	m.Session.Untaint(ids...)
	return nil
}

// Release ends a client's quarantine.
func (s *Supervisor) Release(id string) error {
	m, err := s.find(id)
	switch {
	case err != nil:
		return err
	case m.Session.Killed() == nil:
		return errors.New(m.Session.ID() + " is not quarantined")
	case s.config.Clients == nil:
		return errors.New("a run that was killed has ended: start it again")
	}
	return s.config.Clients.Release(m)
}
