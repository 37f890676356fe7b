package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/net/address"
	"postern/internal/net/socket"
	"postern/internal/operator/control"
	"postern/internal/operator/metrics"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/rules"
)

const (
	defaultState   = "/var/lib/postern"
	repairInterval = time.Second
)

// Serve describes a gateway, a plain proxy and resolver, or both.
type Serve struct {
	Input                           rules.Input
	Policy                          *rules.Policy
	Interfaces                      []string
	Masquerade                      bool
	ListenProxy, ListenDNS, Metrics string
	// Clients holds the CIDRs that the listeners serve.
	Clients               []string
	Audit, Control, State string
	Rotation              audit.Options
	Signing               Signing
	Log                   *slog.Logger
	// Hangups asks for the policy to be read again.
	Hangups <-chan os.Signal
}

// server is the mode of serve.
type server struct {
	Serve
	*supervisor
	own       address.Own
	near      neighbourhood
	roster    roster
	state     state
	path      *dataPath
	segment   segment
	authority func() (*inspect.Authority, error)

	served              []netip.Prefix
	proxyAt, resolverAt netip.AddrPort
	adopting            sync.Mutex

	problemsMu sync.Mutex
	problems   map[string]error
}

// Do serves until ctx ends. A gateway's rules stay, closed, however it ends.
func (c Serve) Do(ctx context.Context) (err error) {
	defer thrift()()
	s := &server{Serve: c, problems: map[string]error{}}
	s.near.interfaces, s.segment.server = c.Interfaces, s
	s.near.readSubnets()
	if err := s.planListeners(); err != nil {
		return err
	}
	// Everything is undone in the opposite order, and without waiting for clients.
	hurried, hurry := context.WithCancel(context.Background())
	hurry()
	closeQueues := func() {
		for _, queue := range s.segment.queues {
			queue.Close(hurried)
		}
	}
	defer closeQueues()
	if c.Interfaces != nil {
		if err := s.segment.claim(); err != nil {
			return err
		}
	}
	counters := metrics.New()
	if err := s.begin(counters); err != nil {
		return err
	}
	defer func() {
		s.alerts.Close()
		_ = s.self.RecordEnd(new(map[bool]int{false: sandbox.StatusFailed}[err == nil])) // Close has the error
		err = errors.Join(err, s.log.Close())
	}()
	s.path = newDataPath(s.self, s.sessionAt, socket.Here)
	defer func() {
		closeQueues()
		s.stop(hurried)
	}()
	if err := s.open(); err != nil {
		return err
	}
	if c.Metrics != "" {
		listener, err := net.Listen("tcp", c.Metrics)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		counters.Serve(listener, s.Status)
		defer counters.Close()
	}
	// A plain proxy does without a socket that nobody asked for.
	switch ctl, err := control.Listen(cmp.Or(c.Control, control.DefaultSocket())); {
	case err == nil:
		ctl.Serve(s.supervisor)
		defer ctl.Close()
	case c.Control != "" || c.Interfaces != nil:
		return err
	default:
		c.Log.Warn("postern ctl will not work", "error", err)
	}
	s.attend(ctx)
	s.report("checking the rules", s.segment.repair(context.WithoutCancel(ctx))) // this counts the last second's flood
	return nil
}

// begin opens the log, and the session for what belongs to no client.
func (s *server) begin(counters *metrics.Metrics) (err error) {
	s.authority = lastingAuthority(s.State)
	inspector, err := firstInspector(s.Policy, s.authority)
	if err != nil {
		return err
	}
	id := session.NewID()
	if s.Audit, err = logPath(s.Audit, "serve", id); err != nil {
		return err
	}
	s.Rotation.Observe = counters.Observe
	log, err := s.Signing.openLog(s.Audit, s.Rotation)
	if err != nil {
		return err
	}
	for _, gate := range sandbox.Gates() {
		s.own.Extra = append(s.own.Extra, gate.Address)
	}
	s.roster.template = session.Config{Inspector: inspector, Log: log, Own: &s.own, Room: newRoom(), Gateway: true, Entering: s.entering, AfterKill: s.afterKill}
	s.roster.byKey, s.roster.byAddress = map[string]*client{}, map[netip.Addr]*client{}
	s.roster.policy.Store(s.Policy)
	config := s.roster.template
	config.ID, config.Policy = id, s.Policy
	self, err := session.Start(config)
	if err != nil {
		return fmt.Errorf("cannot write the audit log: %w", log.Close())
	}
	a, err := startAlerts(log, self, func(failure string) { s.Log.Error("cannot alert", "error", failure) })
	if err != nil {
		a.Close()
		return errors.Join(err, self.RecordEnd(new(sandbox.StatusFailed)), log.Close())
	}
	s.supervisor = newSupervisor(s, a, s.Input, log, control.Status{Mode: "serve", Interfaces: s.Interfaces, Audit: s.Audit})
	return nil
}

func (s *server) open() error {
	if s.State == "" && s.Interfaces != nil {
		s.State = defaultState
	}
	if s.State != "" {
		if err := s.state.open(s.State, &s.roster); err != nil {
			return err
		}
	}
	if err := s.openListeners(); err != nil || s.Interfaces == nil {
		return err
	}
	return s.segment.open()
}

// stop resets the forwarded flows while their resets can still cross, and then closes the segment.
func (s *server) stop(hurried context.Context) {
	s.path.proxy.StopAccepting(hurried)
	s.path.closeResolver(hurried)
	s.state.close()
	s.roster.forget(true)
	s.self.End()
	s.path.proxy.Close()
	if s.segment.table != nil {
		s.segment.table.Close()
		time.Sleep(100 * time.Millisecond)
	}
	s.report("closing", s.segment.each((*firewall.Gateway).Halt))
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
		// These take the locks that every decision needs, so a stuck supervisor stops forwarding.
		_, _ = s.log.Err(), s.roster.at(netip.Addr{})
		s.report("keeping forwarding on", s.segment.each((*firewall.Gateway).KeepAlive))
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
	})
	every(repairInterval, func() {
		if err := s.segment.repair(ctx); ctx.Err() == nil {
			s.report("checking the rules", err)
		}
		s.report("writing the audit log", s.log.Err())
		if s.state.stale.Load() {
			s.report("saving state", s.state.save(s.members))
		}
	})
	every(time.Minute, func() { s.roster.forget(false) })

	s.noteUnused(s.Policy)
	s.Log.Info("ready", "interfaces", s.Interfaces, "proxy", s.ListenProxy, "dns", s.ListenDNS, "audit", s.Audit)
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	for {
		select {
		case <-ctx.Done():
			_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping)
			return
		case <-s.Hangups:
			if _, err := s.Reload(); err != nil {
				s.Log.Error("cannot reload", "error", s.Status().ReloadError)
			}
		}
	}
}

// report notes how a chore went, and logs a failure when it is new.
func (s *server) report(chore string, err error) {
	s.problemsMu.Lock()
	defer s.problemsMu.Unlock()
	if err != nil && s.problems[chore] == nil {
		s.Log.Error("trouble with "+chore, "error", err)
	}
	s.problems[chore] = err
}

func (s *server) problem() (err error) {
	s.problemsMu.Lock()
	defer s.problemsMu.Unlock()
	for _, problem := range s.problems {
		err = errors.Join(err, problem)
	}
	return err
}

func (s *server) noteUnused(policy *rules.Policy) {
	if names := policy.ForAgentOnly(); len(names) > 0 {
		s.Log.Warn("only postern-agent sees a model and its calls, so these trip nothing here", "settings", names)
	}
	if !reflect.DeepEqual(policy.Sandbox(), rules.Sandbox{}) {
		s.Log.Warn("filesystem, environment and host_port are for postern run: a client's own files and variables are beyond a gateway's reach")
	}
}

func (s *server) members() []member { return s.roster.members() }

func (s *server) adopt(policy *rules.Policy) (revoked int, err error) {
	s.adopting.Lock()
	defer s.adopting.Unlock()
	inspector, err := inspect.Prepare(policy, s.authority)
	if err != nil {
		return 0, err
	}
	if err := s.segment.allow(policy); err != nil {
		return 0, err
	}
	s.self.SetInspector(inspector)
	s.roster.policy.Store(policy)
	revoked = s.review()
	s.path.guard.Forget()
	s.noteUnused(policy)
	s.Log.Info("reloaded", "rules", policy.Len(), "revoked", revoked)
	return revoked, nil
}

// review judges every live flow again. The caller holds s.adopting.
func (s *server) review() int {
	policy := s.roster.policy.Load()
	revoked := s.self.SetPolicy(policy)
	for _, m := range s.members() {
		revoked += m.session.SetPolicy(policy)
		for _, f := range m.session.Flows() {
			if m.mac != nil && !policy.MayUse([6]byte(m.mac), f.Source) {
				f.Cut()
				revoked++
			}
		}
	}
	return revoked
}

// entering judges a flow to an address of the segment, whoever opens it.
func (s *server) entering(f rules.Flow) (rules.Decision, bool) {
	applies := s.near.contains(f.Address)
	if to := s.roster.at(f.Address); applies && to != nil && to.Killed() != nil {
		return rules.Decision{Reason: session.ReasonQuarantined}, true
	}
	return s.roster.policy.Load().DecideInbound(f), applies
}

func (s *server) afterKill(killed *session.Session, e session.Event) {
	s.Log.Warn("quarantined", "session", killed.ID(), "rule", e.Rule, "reason", e.Reason)
	// Others' flows to the client would be a way out for it.
	for _, f := range s.live() {
		if s.near.contains(f.Address) && s.roster.at(f.Address) == killed {
			f.Cut()
		}
	}
	s.report("saving state", s.state.save(s.members))
}

func (s *server) release(m member) error {
	m.session.Release()
	s.Log.Info("released", "session", m.session.ID())
	err := s.state.save(s.members)
	s.report("saving state", err)
	return err
}
