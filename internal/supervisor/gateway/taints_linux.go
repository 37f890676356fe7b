package gateway

import (
	"errors"
	"slices"
	"time"

	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway/shared"
)

// spreadPatience is longer than a lease, so that a node which has died holds nothing up for good.
const spreadPatience = 10 * time.Second

// seal returns when a client's taints hold in the kernel, on the disk, and at every node with a lease.
func (s *server) seal(client *session.Session, taints []session.Taint) error {
	s.sharing.taint(client, taints)
	if err := s.Settle(); err != nil || s.sharing.store == nil {
		return err
	}
	patience := time.NewTimer(spreadPatience)
	defer patience.Stop()
	for _, t := range taints {
		for known, news := s.sharing.store.Spread(t.ID); !known; known, news = s.sharing.store.Spread(t.ID) {
			select {
			case <-news:
			case <-s.stopping:
				return errors.New("the gateway is stopping")
			case <-patience.C:
				return errors.New("etcd has not confirmed that every gateway knows")
			}
		}
	}
	return nil
}

// Settle returns when the kernel carries no flow that has been cut, and the taints are on the disk.
func (s *server) Settle() error {
	err := s.Flush()
	unsaved := s.state.save(s.Members)
	s.report("saving state", unsaved)
	return errors.Join(err, unsaved)
}

// Untaint clears a client's taints, also for the next supervisor and the other nodes.
func (s *server) Untaint(m supervisor.Member, ids []string) error {
	s.sharing.end(ids...)
	m.Session.Untaint(ids...)
	return s.Settle()
}

// taint tells the other nodes, and ends the approvals that the taints have withdrawn.
func (s *sharing) taint(client *session.Session, taints []session.Taint) {
	if s.store == nil || taints == nil {
		return
	}
	for _, t := range taints {
		s.add(client, shared.Entry{ID: t.ID, Kind: shared.Taint, Time: t.Time, Rule: t.Rule, Taint: t.Name, Spares: t.Spares})
	}
	for _, e := range s.store.Known().Entries {
		if e.Kind == shared.Approval && s.clientOf(e) == client && !slices.ContainsFunc(client.Approvals(), func(p session.Pending) bool { return p.ID == e.ID }) {
			s.store.End(e.ID)
		}
	}
}

// Leased has every client taken for tainted while no other node waits for this one.
func (s *sharing) Leased(held bool) {
	s.unsure.Store(!held)
	for _, m := range s.Members() {
		m.Session.Refresh()
	}
}
