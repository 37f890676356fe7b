// Package alert sends chosen audit records to an operator, from the supervisor's
// side. It must never make whoever writes a record wait.
package alert

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/audit"
	"postern/internal/reason"
	"postern/rules"
)

const (
	// backlog is how many kills, and how many other records, wait for one receiver.
	backlog        = 1024
	attempts       = 5
	attemptTimeout = 10 * time.Second
	firstPause     = time.Second
	// Once the supervisor is ending, attempts follow at once and the rest is given up after lastChance.
	hurriedPause = 200 * time.Millisecond
	lastChance   = 5 * time.Second
)

// ReasonFailed marks the record of an alert that was not delivered.
const ReasonFailed = "alert_failed"

// Sender holds the receivers of the policy in force. It is safe for concurrent use.
type Sender struct {
	failed    func(error)
	receivers atomic.Pointer[[]*receiver]
	working   sync.WaitGroup
	// hurried ends when Close is called, and alive when that has waited long enough.
	hurried, alive context.Context
	hurry, giveUp  context.CancelFunc
}

type receiver struct {
	rules.Alert
	deliver       func(context.Context, audit.Record, []byte) error
	kills, others chan notice
	dropped       atomic.Int64
	retired       chan struct{}
}

type notice struct {
	record audit.Record
	line   []byte
}

// New makes a sender with no receivers. failed is told of what could not be delivered.
func New(failed func(error)) *Sender {
	s := &Sender{failed: failed}
	s.receivers.Store(new([]*receiver))
	s.hurried, s.hurry = context.WithCancel(context.Background())
	s.alive, s.giveUp = context.WithCancel(context.Background())
	return s
}

// Plan is a policy's receivers, checked.
type Plan struct {
	receivers []*receiver
	// Files lists what the commands run or read. A client that could change one would run code outside its sandbox.
	Files []string
	// Secrets lists the files that hold a webhook's URL or headers, which no client may read.
	Secrets []string
}

// Prepare finds the programs that a policy's alerts run. roots is what a webhook's server must chain to.
func Prepare(policy *rules.Policy, roots func() *x509.CertPool) (plan Plan, err error) {
	for _, a := range policy.Alerts() {
		r := &receiver{Alert: a, kills: make(chan notice, backlog), others: make(chan notice, backlog), retired: make(chan struct{})}
		switch {
		case a.Webhook != nil || a.WebhookFile != "":
			h, err := readHook(a)
			if err != nil {
				return Plan{}, fmt.Errorf("alert %q: %w", a.Name, err)
			}
			r.deliver = webhook(h, roots)
			plan.Secrets = append(plan.Secrets, slices.DeleteFunc([]string{a.WebhookFile, a.HeaderFile}, func(path string) bool { return path == "" })...)
		case a.Syslog != nil:
			r.deliver = syslog(a.Syslog, roots)
		default:
			c, err := findCommand(a)
			if err != nil {
				return Plan{}, fmt.Errorf("alert %q: %w", a.Name, err)
			}
			r.deliver, plan.Files = c.run, append(plan.Files, c.files...)
		}
		plan.receivers = append(plan.receivers, r)
	}
	return plan, nil
}

// Adopt puts a plan in force. The receivers before it still get what they were owed.
func (s *Sender) Adopt(plan Plan) {
	for _, r := range plan.receivers {
		s.working.Go(func() { s.work(r) })
	}
	for _, old := range *s.receivers.Swap(&plan.receivers) {
		close(old.retired)
	}
}

func eventOf(r audit.Record) string {
	switch {
	case r.Verdict == "ask" && r.Kind == audit.DNS: // nothing waits yet
		return ""
	case r.Reason == string(reason.InternalError):
		return "fault"
	case r.Verdict != "":
		return r.Verdict
	case slices.Contains([]string{"reload_failed", "rules_restored", "degraded", audit.ReasonLogFailed, audit.ReasonSpoolFailed}, r.Reason):
		return "fault"
	}
	return ""
}

// Watch is for audit.Log.Watch.
func (s *Sender) Watch(record audit.Record, line []byte) {
	for _, r := range *s.receivers.Load() {
		if !slices.Contains(r.On, eventOf(record)) {
			continue
		}
		queue := r.others
		if record.Verdict == "kill" && !record.DryRun {
			queue = r.kills
		}
		select {
		case queue <- notice{record, slices.Clone(line)}:
		default:
			r.dropped.Add(1)
		}
	}
}

func (s *Sender) work(r *receiver) {
	for {
		var n notice
		select {
		case n = <-r.kills:
		default:
			select {
			case n = <-r.kills:
			case n = <-r.others:
			case <-r.retired:
				if len(r.kills)+len(r.others) == 0 {
					return
				}
				continue
			}
		}
		if err := s.send(r, n); err != nil {
			s.failed(fmt.Errorf("alert %q did not get record %d: %w", r.Name, n.record.Seq, err))
		}
		if s.alive.Err() != nil {
			r.dropped.Add(int64(len(r.kills) + len(r.others)))
		}
		if lost := r.dropped.Swap(0); lost > 0 {
			s.failed(fmt.Errorf("alert %q is too slow, and missed %d records", r.Name, lost))
		}
		if s.alive.Err() != nil {
			return
		}
	}
}

var errFinal = errors.New("and it will not be tried again")

func (s *Sender) send(r *receiver, n notice) error {
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		ctx, cancel := context.WithTimeout(s.alive, attemptTimeout)
		err := r.deliver(ctx, n.record, n.line)
		// A kill does not wait behind the retries of something less.
		outranked := n.record.Verdict != "kill" && len(r.kills) > 0
		cancel()
		if err == nil || attempt == attempts || outranked || errors.Is(err, errFinal) || s.alive.Err() != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-s.hurried.Done():
			time.Sleep(hurriedPause)
		}
	}
}

// Close delivers what it can in a few seconds.
func (s *Sender) Close() {
	s.hurry()
	s.Adopt(Plan{})
	defer time.AfterFunc(lastChance, s.giveUp).Stop()
	s.working.Wait()
	s.giveUp()
}
