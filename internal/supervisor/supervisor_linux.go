// Package supervisor is the one life cycle of run, serve and the agent runner: open the
// log, begin a session, answer the operator, reload, and stop. What only run or only serve
// adds is in wrap and gateway. It must never put a policy in force that is not wholly prepared.
package supervisor

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/lang/outline"
	"postern/internal/operator/alert"
	"postern/internal/operator/control"
	"postern/internal/operator/history"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/rules"
)

// DefaultState is the folder in which a gateway keeps its state, and which no sandbox may see.
const DefaultState = "/var/lib/postern"

// Config is what a supervisor is made from.
type Config struct {
	// Status has the mode, and for a gateway its interfaces.
	Status control.Status
	// Command is the one that is wrapped, screened.
	Command string
	// Input is what Policy was loaded from, and Inspector what was prepared for it.
	Input     rules.Input
	Policy    *rules.Policy
	Inspector *inspect.Inspector
	Log       Log
	// Control, if set, is the path of a control socket. If ControlOptional is set, postern can do without.
	Control         string
	ControlOptional bool
	// Remember, if set, is the file of the policy to which approvals for good are added.
	Remember string
	// Session holds what the mode adds to each session.
	Session session.Config
	// Adopt puts a reloaded policy in force, or changes nothing. It returns how many flows it revoked.
	Adopt func(*rules.Policy) (revoked int, err error)
	// Clients is nil if the supervisor's own session is the only one.
	Clients Clients
	// Notify tells the user something.
	Notify func(string)
}

// Clients is the sessions of serve.
type Clients interface {
	Members() []Member
	// Enrol begins the session of a client that has sent nothing yet.
	Enrol(outline.Client) (Member, error)
	Release(Member) error
	Untaint(m Member, ids []string) error
	// Flush returns when the kernel carries no flow that has been cut.
	Flush() error
	// KillAgain, Approved and Withdrawn are for the other nodes, if there are any.
	KillAgain(Member, rules.Decision)
	Approved(Member, session.Pending)
	Withdrawn(id string)
	Describe(*control.Status)
	// Problem is why they cannot be served, or nil.
	Problem() error
}

// Member is a session, and what its client is known by.
type Member struct {
	Session   *session.Session
	MAC       net.HardwareAddr
	Addresses []netip.Addr
}

// Supervisor is safe for concurrent use.
type Supervisor struct {
	// Session has the supervisor's own events and, unless there are Clients, all others.
	Session *session.Session
	// Audit is the log's path.
	Audit string

	config  Config
	log     *audit.Log
	alerts  *alert.Sender
	control []*control.Server
	history *history.History
	// alertFiles holds the files of the first policy's alert commands, which no sandbox can change,
	// and alertSecrets those of its webhooks, which none can read.
	alertFiles, alertSecrets []string

	stopClock func()

	reloading sync.Mutex
	mu        sync.Mutex
	status    control.Status
}

// Open opens the log and the control socket, and begins the session. Unless it fails, Close must follow.
func Open(c Config) (s *Supervisor, err error) {
	if names := c.Policy.LimitedToSources(); names != nil && c.Clients == nil {
		c.Notify("these are about the clients of a gateway, and match nothing here: " + strings.Join(names, ", "))
	}

	if c.Policy.Asks() && c.Control == "" && !c.Input.Ask {
		c.Notify("the flows of an ask rule will wait for postern ctl approve: postern ctl pending lists them")
	}
	s = &Supervisor{config: c, status: c.Status}
	id := session.NewID()
	if s.log, s.Audit, err = c.Log.open(c.Status.Mode, id); err != nil {
		return nil, err
	}
	s.status.ID, s.status.PID, s.status.Audit, s.status.Started, s.status.PolicyLoaded = id, os.Getpid(), s.Audit, time.Now(), time.Now()
	shared := &s.config.Session
	shared.Log, shared.Descriptors, shared.Notify, shared.Inspector = s.log, session.NewDescriptors(descriptorLimit()), c.Notify, new(atomic.Pointer[inspect.Inspector])
	shared.Inspector.Store(c.Inspector)
	if s.Session, err = s.StartSession(id, c.Policy, nil, audit.Story{Command: c.Command}); err != nil {
		return nil, closeLog(s.log) // which has the error
	}

	// Alerts come before anything that could be a kill.
	s.alerts = alert.New(func(err error) {
		s.Session.Note(audit.Policy, alert.ReasonFailed, err.Error())
		c.Notify(err.Error())
	})
	plan, err := alert.Prepare(c.Policy, s.roots)
	s.alertFiles, s.alertSecrets = plan.Files, plan.Secrets
	s.alerts.Adopt(plan)
	s.log.Watch(s.alerts.Watch)
	if err == nil {
		err = s.listen()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close(sandbox.StatusFailed))
	}
	return s, nil
}

func (s *Supervisor) listen() error {
	s.history = new(history.History)
	s.log.Watch(s.history.Watch)
	for _, path := range []string{control.Findable(s.status.ID), s.config.Control} {
		if path == "" {
			continue
		}
		switch server, err := control.Listen(path); {
		case err == nil:
			s.control = append(s.control, server)
		case path == s.config.Control && s.config.ControlOptional:
			s.config.Notify("postern ctl will work only for this user: " + err.Error())
		default:
			return err
		}
	}
	return nil
}

// StartSession begins a session that shares the supervisor's log. With an error, it refuses everything.
func (s *Supervisor) StartSession(id string, policy *rules.Policy, client func(*rules.Policy) outline.Client, story audit.Story) (*session.Session, error) {
	config := s.config.Session
	config.ID, config.Policy, config.Client, config.Story = id, policy, client, story
	return session.Start(config)
}

func (s *Supervisor) roots() *x509.CertPool { return s.Session.Inspector().Roots() }

// Sealed lists the supervisor's files that no sandbox may change.
func (s *Supervisor) Sealed() []string {
	return slices.Concat(s.config.Policy.Parts().Folders, s.config.Policy.Files(), s.alertFiles)
}

// Private lists those that no sandbox may see.
func (s *Supervisor) Private() []string {
	paths := append([]string{s.Audit, s.config.Log.Key, s.config.Control}, s.alertSecrets...)
	if s.config.Log.Spool != "" {
		paths = append(paths, s.config.Log.Spool, audit.CursorPath(s.Audit))
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// LogError is what has stopped the audit log, or nil.
func (s *Supervisor) LogError() error { return s.log.Err() }

// Serve starts to answer the operator, once Adopt can be called.
func (s *Supervisor) Serve() {
	for _, server := range s.control {
		server.Serve(s)
	}
	s.watchClock()
}

// StopServing waits for the operator's requests that are under way, and takes no more.
func (s *Supervisor) StopServing() {
	for _, server := range s.control {
		server.Close()
	}
	s.control = nil
	if s.stopClock != nil {
		s.stopClock()
	}
}

// Reload reads the policy again and puts it in force, or else keeps the old one.
func (s *Supervisor) Reload() (revoked int, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	policy, revoked, err := s.reload()
	var uncut error
	if err == nil {
		uncut = s.flush()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		// Only the first line is kept: the next is a snippet of the file, which may hold a password.
		s.status.ReloadError, _, _ = strings.Cut(err.Error(), "\n")
		s.Session.Note(audit.Policy, "reload_failed", s.status.ReloadError)
		return 0, fmt.Errorf("the old policy stays in force:\n%w", err)
	}
	s.status.ReloadError, s.status.PolicyLoaded = "", time.Now()
	// A failed log refuses the next flow.
	_ = s.Session.Tell(audit.Policy, "reloaded", strings.Join(policy.Parts().All, " "), audit.Story{Policy: policy.Parts().Hash})
	if policy.Parts().Lists != nil {
		debug.FreeOSMemory() // the old lists, which a busy gateway would otherwise keep
	}
	return revoked, uncut
}

func (s *Supervisor) reload() (policy *rules.Policy, revoked int, err error) {
	for _, path := range s.config.Input.Paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return nil, 0, fmt.Errorf("%s is not a file, and cannot be read again: start postern with a file", path)
		}
	}
	if policy, err = Load(s.config.Input, s.config.Notify); err != nil {
		return nil, 0, err
	}
	alerts, err := alert.Prepare(policy, s.roots)
	if err != nil {
		return nil, 0, err
	}
	// Commands on this machine may have written files since the start.
	adds := func(now, before []string) bool {
		return slices.ContainsFunc(now, func(path string) bool { return !slices.Contains(before, path) })
	}
	if s.config.Clients == nil && adds(alerts.Secrets, s.alertSecrets) {
		return nil, 0, errors.New("an alert names a file that was not hidden from the start: undo that change, or start again")
	}
	if s.config.Clients == nil && adds(alerts.Files, s.alertFiles) {
		return nil, 0, errors.New("an alert's command names a file that was not protected from the start: undo that change, or start again")
	}
	if revoked, err = s.config.Adopt(policy); err == nil {
		s.alerts.Adopt(alerts)
	}
	return policy, revoked, err
}

// Close ends the session with an exit status, and reports a log that is not whole.
func (s *Supervisor) Close(status int) error {
	s.StopServing()
	s.Session.End()
	s.alerts.Close()
	_ = s.Session.RecordEnd(&status) // closeLog has the error
	return closeLog(s.log)
}
