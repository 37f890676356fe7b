package supervisor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/internal/audit"
	"postern/internal/operator/alert"
	"postern/internal/operator/control"
	"postern/internal/operator/history"
	"postern/internal/session"
	"postern/rules"
)

// member is a session, and what its client is known by.
type member struct {
	session   *session.Session
	mac       net.HardwareAddr
	addresses []netip.Addr
}

// mode is what differs between run and serve in the eyes of an operator.
type mode interface {
	members() []member
	// adopt puts a policy in force, or changes nothing. It returns how many flows it revoked.
	adopt(*rules.Policy) (int, error)
	release(member) error
	// problem is why the supervisor is not ready, or nil.
	problem() error
}

// supervisor answers the control socket.
type supervisor struct {
	mode    mode
	input   rules.Input
	log     *audit.Log
	alerts  *alerts
	history history.History
	// self is the session under which the supervisor's own events are recorded.
	self *session.Session

	reloading sync.Mutex
	mu        sync.Mutex
	status    control.Status
}

func newSupervisor(m mode, a *alerts, input rules.Input, log *audit.Log, status control.Status) *supervisor {
	status.ID, status.PID, status.Started = a.self.ID(), os.Getpid(), time.Now()
	status.PolicyLoaded = status.Started
	s := &supervisor{mode: m, self: a.self, alerts: a, input: input, log: log, status: status}
	log.Watch(s.history.Watch)
	return s
}

// logPath gives the path of a supervisor's log, if the user has named none.
func logPath(named, command, id string) (string, error) {
	if named != "" {
		return named, nil
	}
	folder, err := audit.DefaultFolder()
	return filepath.Join(folder, command+"-"+time.Now().UTC().Format("20060102-150405")+"-"+id+".jsonl"), err
}

func (s *supervisor) Status() control.Status {
	s.mu.Lock()
	status := s.status
	s.mu.Unlock()
	status.PolicyFiles, status.Rules = append([]string{}, s.self.Policy().Files()...), s.self.Policy().Len()
	for _, m := range s.mode.members() {
		status.Sessions++
		status.Pending += len(m.session.Pending())
		if m.session.Killed() != nil {
			status.Quarantined++
		}
	}
	status.AuditSeq, status.AuditHead = s.log.Head()
	status.Flows = len(s.live())
	if err := s.log.Err(); err != nil {
		status.Problem = "the audit log cannot be written: " + err.Error()
	} else if err := s.mode.problem(); err != nil {
		status.Problem = err.Error()
	}
	return status
}

func (s *supervisor) describe(m member) control.Session {
	d := control.Session{ID: m.session.ID(), MAC: m.mac.String(), Addresses: append([]netip.Addr{}, m.addresses...), State: "active"}
	if m.mac != nil {
		d.Name = s.self.Policy().ClientName([6]byte(m.mac))
	}
	if e := m.session.Killed(); e != nil {
		d.State, d.Rule, d.Reason, d.Why = "quarantined", e.Rule, string(e.Reason), why(string(e.Reason))
	}
	return d
}

func (s *supervisor) Sessions() (list []control.Session) {
	for _, m := range s.mode.members() {
		d := s.describe(m)
		d.Flows = len(m.session.Flows())
		list = append(list, d)
	}
	slices.SortFunc(list, func(a, b control.Session) int { return strings.Compare(a.ID, b.ID) })
	return list
}

func (s *supervisor) live() []session.Live {
	flows := s.self.Flows()
	for _, m := range s.mode.members() {
		if m.session != s.self {
			flows = append(flows, m.session.Flows()...)
		}
	}
	return flows
}

func (s *supervisor) Flows() (list []control.Flow) {
	for _, f := range s.live() {
		list = append(list, control.Flow{
			ID: f.ID, Session: f.Session.ID(), Source: f.Source, Name: f.Name.String(), Address: f.Address, Port: f.Port, Protocol: f.Protocol.String(),
			Rule: f.Rule, Inbound: f.Inbound, Forwarded: f.Forwarded, Opened: f.Opened, BytesOut: f.Out, BytesIn: f.In,
		})
	}
	slices.SortFunc(list, func(a, b control.Flow) int { return a.Opened.Compare(b.Opened) })
	return list
}

func (s *supervisor) Reload() (revoked int, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	policy, err := s.load()
	var plan alert.Plan
	if err == nil {
		_, isGateway := s.mode.(*server)
		plan, err = s.alerts.prepare(policy, !isGateway)
	}
	if err == nil {
		revoked, err = s.mode.adopt(policy)
	}
	if err == nil {
		s.alerts.Adopt(plan)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		// Only the first line is kept: the next is a snippet of the file, which may hold a password.
		s.status.ReloadError, _, _ = strings.Cut(err.Error(), "\n")
		s.self.Note(audit.Policy, "reload_failed", s.status.ReloadError)
		return 0, fmt.Errorf("the old policy stays in force:\n%w", err)
	}
	s.status.ReloadError, s.status.PolicyLoaded = "", time.Now()
	s.self.Note(audit.Policy, "reloaded", strings.Join(policy.Files(), " "))
	return revoked, nil
}

func (s *supervisor) load() (*rules.Policy, error) {
	for _, path := range s.input.Paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a file, and cannot be read again: start postern with a file", path)
		}
	}
	return rules.Load(s.input)
}

// find takes a session's identifier, or its client's name, hardware address or address.
func (s *supervisor) find(id string) (member, error) {
	mac, _ := net.ParseMAC(id)
	_, a, _ := rules.ParseHost(id)
	members := s.mode.members()
	for _, matches := range []func(member) bool{
		func(m member) bool { return m.session.ID() == id },
		func(m member) bool {
			return id != "" && s.describe(m).Name == id || mac != nil && slices.Equal(m.mac, mac) || slices.Contains(m.addresses, a)
		},
	} {
		if i := slices.IndexFunc(members, matches); i >= 0 {
			return members[i], nil
		}
	}
	return member{}, fmt.Errorf("there is no session %q: postern ctl sessions lists them", id)
}

func (s *supervisor) Kill(id string) error {
	const rule = "postern ctl kill"
	for _, f := range s.live() {
		if f.ID == id {
			f.Cut()
			f.Decision = rules.Decision{Rule: rule, Reason: session.ReasonOperator}
			f.Session.Record(f.Event)
			return nil
		}
	}
	m, err := s.find(id)
	if err == nil && m.session.Killed() == nil {
		m.session.Record(session.Event{Kind: audit.Session, Decision: rules.Decision{Verdict: rules.Kill, Rule: rule, Reason: session.ReasonOperator}})
	}
	return err
}

func (s *supervisor) Release(id string) error {
	m, err := s.find(id)
	switch {
	case err != nil:
		return err
	case m.session.Killed() == nil:
		return errors.New(m.session.ID() + " is not quarantined")
	}
	return s.mode.release(m)
}
