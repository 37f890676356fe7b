package supervisor

import (
	"crypto/x509"
	"errors"
	"slices"

	"postern/internal/audit"
	"postern/internal/operator/alert"
	"postern/internal/session"
	"postern/rules"
)

// alerts is a supervisor's sender. It is closed before the log.
type alerts struct {
	*alert.Sender
	self *session.Session
	// sealed holds the files of the first policy's commands, which no sandbox can change.
	sealed []string
}

// startAlerts must come before anything that could be a kill. The result must be closed, even with an error.
func startAlerts(log *audit.Log, self *session.Session, notify func(string)) (*alerts, error) {
	a := &alerts{self: self, Sender: alert.New(func(err error) {
		self.Note(audit.Policy, alert.ReasonFailed, err.Error())
		notify(err.Error())
	})}
	plan, err := alert.Prepare(self.Policy(), a.roots)
	a.sealed = plan.Files
	a.Adopt(plan)
	log.Watch(a.Watch)
	return a, err
}

func (a *alerts) roots() *x509.CertPool { return a.self.Inspector().Roots() }

// prepare is for a reload. sandboxed says that commands on this machine may have written files since the start.
func (a *alerts) prepare(policy *rules.Policy, sandboxed bool) (alert.Plan, error) {
	plan, err := alert.Prepare(policy, a.roots)
	if sandboxed && slices.ContainsFunc(plan.Files, func(path string) bool { return !slices.Contains(a.sealed, path) }) {
		err = errors.New("an alert's command names a file that was not protected from the start: undo that change, or start again")
	}
	return plan, err
}
