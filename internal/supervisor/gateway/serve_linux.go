// Package gateway is what serve adds to a supervisor: a segment, listeners, and a session
// for each client. It must never leave a segment open that no live supervisor is judging.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/operator/control"
	"postern/internal/operator/metrics"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway/shared"
	"postern/proxy"
	"postern/rules"
)

// Serve describes a gateway, a plain proxy and resolver, or both.
type Serve struct {
	Input                           rules.Input
	Policy                          *rules.Policy
	Interfaces                      []string
	Masquerade                      bool
	Marks                           packet.Marks
	ListenProxy, ListenDNS, Metrics string
	// Clients holds the CIDRs that the listeners serve.
	Clients []string
	// Routed holds those of clients behind a further router.
	Routed []string
	// Monitor lets through, and records, what lacks only a rule.
	Monitor        bool
	Etcd           shared.Config
	Control, State string
	// CA, if set, is the file of a CA that several nodes share.
	CA     string
	Log    supervisor.Log
	Logger *slog.Logger
	// Hangups asks for the policy to be read again.
	Hangups <-chan os.Signal
}

// server is a Serve that is under way.
type server struct {
	config Serve
	*supervisor.Supervisor
	own       address.Own
	near      neighbourhood
	roster    roster
	state     state
	path      *supervisor.DataPath
	segment   segment
	sharing   sharing
	authority func() (*inspect.Authority, error)
	// killedElsewhere wakes the chore that cuts flows to quarantined clients.
	killedElsewhere chan struct{}
	// unsure says that the node has no lease in etcd.
	unsure   atomic.Bool
	stopping <-chan struct{}

	served              []netip.Prefix
	proxyAt, resolverAt netip.AddrPort
	adopting            sync.Mutex

	// degraded is what was last said of etcd.
	degraded bool

	problemsMu sync.Mutex
	problems   map[string]error
}

// Do serves until ctx ends. A gateway's rules stay, closed, however it ends.
func (c Serve) Do(ctx context.Context) (err error) {
	defer supervisor.TuneMemory()()
	s := newServer(c)
	s.stopping = ctx.Done()
	if err := s.planListeners(); err != nil {
		return err
	}
	if c.Etcd.URLs != nil {
		if s.sharing.store, err = shared.New(c.Etcd); err != nil {
			return err
		}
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
	if err := s.begin(counters.Observe); err != nil {
		return err
	}
	defer func() {
		s.StopServing()
		closeQueues()
		s.stop(hurried)
		status := 0
		if err != nil {
			status = sandbox.StatusFailed
		}
		err = errors.Join(err, s.Close(status))
	}()
	if err := s.openState(); err != nil {
		return err
	}
	// A node that has never synced says so to its operator. Any other answers only once it serves.
	waits := s.sharing.store != nil && !s.sharing.known().Synced
	if waits {
		s.problems["starting"] = errors.New("this node waits for etcd")
	} else {
		s.sharing.awaitFirstTry(ctx.Done())
		if err := s.open(); err != nil {
			return err
		}
	}
	if c.Metrics != "" {
		listener, err := net.Listen("tcp", c.Metrics)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		counters.Serve(listener, s.Status)
		defer counters.Close()
	}
	s.Serve()
	if waits {
		if !s.sharing.awaitSync(ctx.Done()) {
			return nil
		}
		if err := s.open(); err != nil {
			return err
		}
		s.report("syncing", nil)
		s.report("starting", nil)
	}
	s.attend(ctx)
	s.report("checking the rules", s.segment.repair(context.WithoutCancel(ctx))) // this counts the last second's flood
	return nil
}

func newServer(c Serve) *server {
	s := &server{config: c, problems: map[string]error{}, authority: lastingAuthority(c.State, c.CA)}
	s.near.interfaces, s.segment.server = c.Interfaces, s
	s.near.readSubnets(0)
	s.sharing.server, s.state.sharing = s, s.sharing.known
	s.state.wake, s.killedElsewhere = make(chan struct{}, 1), make(chan struct{}, 1)
	for _, gate := range sandbox.Gates() {
		s.own.Extra = append(s.own.Extra, gate.Address)
	}
	s.roster.byKey, s.roster.byAddress, s.roster.bySession = map[string]*client{}, map[netip.Addr]*client{}, map[*session.Session]*client{}
	s.roster.policy.Store(c.Policy)
	return s
}

// begin opens the supervisor and makes the data path.
func (s *server) begin(observe func(audit.Entry)) error {
	c := s.config
	inspector, err := inspect.Prepare(c.Policy, s.authority)
	if err != nil {
		return err
	}
	c.Log.Options.Observe = observe
	s.Supervisor, err = supervisor.Open(supervisor.Config{
		Status: control.Status{Mode: "serve", Interfaces: c.Interfaces, Monitor: c.Monitor}, Input: c.Input, Policy: c.Policy, Inspector: inspector, Log: c.Log,
		// A plain proxy does without a socket that nobody asked for.
		Control: cmp.Or(c.Control, control.DefaultSocket()), ControlOptional: c.Control == "" && c.Interfaces == nil,
		Session: session.Config{
			Own: &s.own, Gateway: true, Monitor: c.Monitor, PeerAt: s.peerAt, AfterKill: s.afterKill, Unsure: &s.unsure, Seal: s.seal,
			PinsLost: func() bool { return time.Now().Before(s.near.pinsLostUntil()) },
		},
		Adopt: s.adopt, Clients: s, Notify: func(notice string) { c.Logger.Warn(notice) },
	})
	if err != nil {
		return err
	}
	s.roster.start = s.StartSession
	path := proxy.Config{Supervisor: s.Session, Sessions: s.sessionAt, Gate: socket.Here}
	if c.Interfaces != nil {
		path.Forward, path.Arrived = s.segment.admit, s.segment.connected
	}
	s.path = supervisor.NewDataPath(path)
	return nil
}

func (s *server) openState() error {
	folder := s.config.State
	if s.config.Interfaces != nil {
		folder = cmp.Or(folder, supervisor.DefaultState)
	}
	if folder != "" {
		if err := s.state.open(folder, &s.roster); err != nil {
			return err
		}
		if err := s.takeOver(s.segment.succeeds); err != nil {
			return err
		}
		s.state.opened = true
	}
	s.sharing.start(s.state.known)
	return nil
}

func (s *server) open() error {
	s.adopting.Lock()
	defer s.adopting.Unlock()
	if err := s.openListeners(); err != nil || s.config.Interfaces == nil {
		return err
	}
	return s.segment.open()
}

// stop resets the forwarded flows while their resets can still cross, and then closes the segment.
func (s *server) stop(hurried context.Context) {
	s.path.Close(hurried, func() {}, func() {
		if s.state.opened {
			s.report("saving state", errors.Join(s.state.saveIfStale(s.Members), s.handOver(true)))
		}
		s.state.close()
		s.roster.forget(true)
		if s.sharing.store != nil {
			s.sharing.store.Close()
		}
		s.Session.End()
	})
	if s.segment.table != nil {
		s.segment.table.Close()
		time.Sleep(100 * time.Millisecond)
	}
	s.report("closing", s.segment.each((*firewall.Gateway).Halt))
}
