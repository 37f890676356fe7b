package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"postern/internal/judge"
	"postern/internal/operator/control"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway/shared"
	"postern/rules"
)

// approvalLifetime bounds a shared approval, since no one node can tell when its client has gone.
const approvalLifetime = 24 * time.Hour

// sharing carries out here what any node has put in the store. Without --etcd, the store is nil.
type sharing struct {
	*server
	store *shared.Store

	mu sync.Mutex
	// kills holds the identifiers of each quarantined session's.
	kills map[*session.Session]map[string]bool
}

// start shares the quarantines that the state folder had from before --etcd too.
func (s *sharing) start(known *shared.Known) {
	if s.store == nil {
		return
	}
	s.kills = map[*session.Session]map[string]bool{}
	if known == nil {
		known = new(shared.Known)
	}
	s.store.Start(s.Session.ID(), *known, s)
	for _, m := range s.Members() {
		if e := m.Session.Killed(); e != nil && s.killsOf(m.Session) == nil {
			s.kill(m.Session, e.Decision)
		}
		s.taint(m.Session, m.Session.Taints())
	}
}

// known is for the state folder. Approvals do not outlast a process, unless etcd has them.
func (s *sharing) known() *shared.Known {
	if s.store == nil {
		return nil
	}
	known := s.store.Known()
	known.Entries = slices.DeleteFunc(known.Entries, func(e shared.Entry) bool { return e.Kind == shared.Approval })
	return &known
}

func (s *sharing) add(client *session.Session, e shared.Entry) {
	if m, isClient := s.roster.member(client); s.store != nil && isClient {
		e.MAC, e.Addresses, e.Time = m.MAC.String(), m.Addresses, cmp.Or(e.Time, time.Now().UTC())
		s.store.Add(e)
	}
}

func (s *sharing) end(ids ...string) {
	if s.store != nil {
		s.store.End(ids...)
	}
}

func (s *sharing) kill(client *session.Session, d rules.Decision) {
	s.add(client, shared.Entry{ID: session.NewID(), Kind: shared.Kill, Rule: d.Rule, Reason: string(d.Reason)})
}

func (s *sharing) killsOf(client *session.Session) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.kills[client]))
}

// Approved tells the other nodes.
func (s *server) Approved(m supervisor.Member, p session.Pending) {
	a := p.Awaited
	s.sharing.add(m.Session, shared.Entry{ID: p.ID, Kind: shared.Approval, Rule: p.Rule, Approved: shared.Approved{
		Name: a.Name.String(), Address: a.Address, Port: a.Port, Protocol: uint8(a.Protocol), Method: a.Method, Path: a.Path,
	}})
}

// Withdrawn tells the other nodes.
func (s *server) Withdrawn(id string) { s.sharing.end(id) }

func (s *sharing) clientOf(e shared.Entry) *session.Session {
	client, err := s.roster.recall(e.MAC, e.Addresses)
	if err != nil && !errors.Is(err, errFull) { // which it is only at the end
		s.config.Logger.Error("an entry in etcd is about no client", "id", e.ID, "error", err)
	}
	return client
}

// Begin carries an entry out.
func (s *sharing) Begin(e shared.Entry) {
	client := s.clientOf(e)
	switch {
	case client == nil:
	case e.Kind == shared.Kill:
		s.mu.Lock()
		if s.kills[client] == nil {
			s.kills[client] = map[string]bool{}
		}
		s.kills[client][e.ID] = true
		s.mu.Unlock()
		if client.Quarantine(rules.Decision{Verdict: rules.Kill, Rule: e.Rule, Reason: rules.Reason(e.Reason)}) {
			s.wakeIsolation()
		}
		s.state.changed()
	case e.Kind == shared.Taint:
		client.Taint(session.Taint{ID: e.ID, Name: e.Taint, Rule: e.Rule, Time: e.Time, Spares: e.Spares})
	case e.Kind == shared.Approval && time.Since(e.Time) < approvalLifetime:
		a := e.Approved
		name, err := rules.ParseName(a.Name)
		if err == nil || a.Name == "" {
			client.Grant(e.ID, e.Rule, e.Time, judge.Approval{Name: name, Address: a.Address, Port: a.Port, Protocol: rules.Protocol(a.Protocol), Method: a.Method, Path: a.Path})
		}
	}
}

// End undoes one. A client is released with the last of its kills.
func (s *sharing) End(e shared.Entry) {
	client := s.clientOf(e)
	switch {
	case client == nil:
	case e.Kind == shared.Kill:
		s.mu.Lock()
		defer s.mu.Unlock()
		for holder, ids := range s.kills { // its addresses may have passed to another since
			if !ids[e.ID] {
				continue
			}
			delete(ids, e.ID)
			if len(ids) == 0 {
				delete(s.kills, holder)
				holder.Release()
			}
		}
		s.state.changed()
	case e.Kind == shared.Approval:
		client.Withdraw(e.ID)
	case e.Kind == shared.Taint:
		client.Untaint(e.ID)
		s.state.changed()
	}
}

// awaitFirstTry gives a node that has synced before the chance to catch up, before it serves from what it knew.
func (s *sharing) awaitFirstTry(stopped <-chan struct{}) {
	if s.store != nil {
		select {
		case <-stopped:
		case <-s.store.Tried():
		}
	}
}

// tend ends the approvals that are too old, and keeps the clients of the others from being forgotten.
func (s *sharing) tend() {
	if s.store == nil {
		return
	}
	for _, e := range s.store.Known().Entries {
		if e.Kind == shared.Approval && time.Since(e.Time) >= approvalLifetime {
			s.store.End(e.ID)
		} else {
			s.clientOf(e)
		}
	}
}

// awaitSync keeps a node from serving before it knows who is quarantined. It reports false if it was stopped first.
func (s *sharing) awaitSync(stopped <-chan struct{}) bool {
	for ticks := time.Tick(repairInterval); s.store != nil; {
		select {
		case <-stopped:
			return false
		case <-s.store.Synced():
			s.state.changed()
			return true
		case <-ticks:
			s.report("syncing", fmt.Errorf("this node has never synced, so it serves nobody: %w", s.store.Problem()))
		}
	}
	return true
}

// Describe adds what only serve has to a status.
func (s *server) Describe(status *control.Status) {
	if s.sharing.store == nil {
		return
	}
	status.Shared = true
	if err := s.sharing.store.Problem(); err != nil {
		status.Degraded = err.Error()
	}
}
