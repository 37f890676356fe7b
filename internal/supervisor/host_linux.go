package supervisor

import (
	"errors"
	"slices"
	"sync/atomic"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/net/address"
	"postern/internal/operator/control"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/rules"
)

// Host is the supervisor of a session whose calls are each run behind a gate of their own.
type Host struct {
	Policy    *rules.Policy
	Inspector *inspect.Inspector
	Input     rules.Input
	// Audit is the log's path. If it is empty, Open makes a file in the default folder.
	Audit, Control string
	Signing        Signing
	// OnKill must not block. Adopt takes a reloaded policy, or changes nothing.
	OnKill func()
	Adopt  func(*rules.Policy) (revoked int, err error)
	Notify func(string)

	// Session is set by Open.
	Session *session.Session
	log     *audit.Log
	ctl     *control.Server
	alerts  *alerts
}

// Open begins the session. Unless it fails, Close must follow.
func (h *Host) Open() (err error) {
	id := session.NewID()
	inspector := new(atomic.Pointer[inspect.Inspector])
	inspector.Store(h.Inspector)
	if h.Audit, err = logPath(h.Audit, "agent", id); err != nil {
		return err
	}
	if h.log, err = h.Signing.openLog(h.Audit, audit.Options{}); err != nil {
		return err
	}
	h.Session, err = session.Start(session.Config{ID: id, Policy: h.Policy, Inspector: inspector, Log: h.log, Own: new(address.Own), Room: newRoom(), OnKill: h.OnKill})
	var badAlert error
	h.alerts, badAlert = startAlerts(h.log, h.Session, h.Notify)
	if h.Policy.Asks() && h.Control == "" {
		h.Notify(unanswerable)
	}
	err = errors.Join(err, badAlert)
	if err == nil && h.Control != "" {
		h.ctl, err = control.Listen(h.Control)
	}
	if err != nil {
		return errors.Join(err, h.Close(sandbox.StatusFailed))
	}
	return nil
}

// Sealed lists the host's files that no tool may change.
func (h *Host) Sealed() []string { return slices.Concat(h.Input.Paths, h.alerts.sealed) }

// Serve starts to answer on the control socket, if there is one.
func (h *Host) Serve() {
	if h.ctl != nil {
		h.ctl.Serve(newSupervisor(hosted{h}, h.alerts, h.Input, h.log, control.Status{Mode: "agent", Audit: h.Audit}))
	}
}

// Close records the session's exit status, and reports a log that is not whole.
func (h *Host) Close(status int) error {
	if h.ctl != nil {
		h.ctl.Close()
	}
	h.Session.End()
	h.alerts.Close()
	_ = h.Session.RecordEnd(&status) // Close has the error
	return closeLog(h.log)
}

// hosted is the mode of the agent runner.
type hosted struct{ *Host }

func (h hosted) members() []member { return []member{{session: h.Session}} }

func (hosted) problem() error { return nil }

func (hosted) release(m member) error { return wrapped{}.release(m) }

func (h hosted) adopt(policy *rules.Policy) (int, error) { return h.Adopt(policy) }
