package gateway

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/operator/control"
	"postern/internal/supervisor"
)

const repairInterval = time.Second

// probe takes each lock that a decision needs, and so does not return while the supervisor is stuck.
func (s *server) probe() {
	s.path.Probe()
	s.Session.Probe()
	for _, m := range s.Members() {
		m.Session.Probe()
	}
	if s.segment.table != nil {
		s.segment.table.Probe()
	}
}

// attend keeps the segment open and its rules in place until ctx ends.
func (s *server) attend(ctx context.Context) {
	var chores sync.WaitGroup
	defer chores.Wait()
	every := func(interval time.Duration, chore func()) {
		chores.Go(func() {
			for ticks := time.Tick(interval); ; chore() {
				select {
				case <-ctx.Done():
					return
				case <-ticks:
				}
			}
		})
	}
	every(firewall.KeepAliveInterval, func() {
		s.probe() // a stuck supervisor stops forwarding
		s.report("keeping forwarding on", s.segment.each((*firewall.Gateway).KeepAlive))
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
	})
	every(repairInterval, func() {
		if err := s.segment.repair(ctx); ctx.Err() == nil {
			s.report("checking the rules", err)
		}
		s.report("writing the audit log", s.LogError())
		s.isolate()
		s.noteDegraded()
	})
	every(time.Minute, func() {
		s.sharing.tend()
		s.roster.forget(false)
		s.report("saving budgets", s.handOver(false))
	})
	chores.Go(func() {
		for retries := time.Tick(repairInterval); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-s.state.wake:
			case <-retries:
			case <-s.killedElsewhere:
				s.near.owner(netip.Addr{}, 0)
				s.isolate()
			}
			if s.state.stale.Load() {
				s.report("saving state", s.state.save(s.Members))
			}
		}
	})

	s.noteUnused(s.config.Policy)
	s.config.Logger.Info("ready", "interfaces", s.config.Interfaces, "proxy", s.config.ListenProxy, "dns", s.config.ListenDNS, "audit", s.Audit)
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	for {
		select {
		case <-ctx.Done():
			_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping)
			return
		case <-s.config.Hangups:
			if _, err := s.Reload(); errors.Is(err, supervisor.ErrUncut) {
				s.config.Logger.Error("reloaded, with trouble", "error", err)
			} else if err != nil {
				s.config.Logger.Error("cannot reload", "error", s.Status().ReloadError)
			}
		}
	}
}

// noteDegraded logs and records each time that etcd is lost or found again.
func (s *server) noteDegraded() {
	var status control.Status
	s.Describe(&status)
	switch was := s.degraded; {
	case status.Degraded != "" && !was:
		s.config.Logger.Error("degraded: this node enforces only what it knows", "error", status.Degraded)
		s.Session.Note(audit.Policy, "degraded", status.Degraded)
	case status.Degraded == "" && was:
		s.config.Logger.Info("synced again")
		s.Session.Note(audit.Policy, "synced", "")
	}
	s.degraded = status.Degraded != ""
}

// report notes how a chore went, and logs a failure when it is new.
func (s *server) report(chore string, err error) {
	s.problemsMu.Lock()
	defer s.problemsMu.Unlock()
	if err != nil && s.problems[chore] == nil {
		s.config.Logger.Error("trouble with "+chore, "error", err)
	}
	s.problems[chore] = err
}

// Problem joins the failures of the latest chores.
func (s *server) Problem() (err error) {
	s.problemsMu.Lock()
	defer s.problemsMu.Unlock()
	for _, problem := range s.problems {
		err = errors.Join(err, problem)
	}
	return err
}
