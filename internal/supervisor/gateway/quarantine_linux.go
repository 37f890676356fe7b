package gateway

import (
	"net/netip"
	"slices"

	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/rules"
)

// receivers lists the sessions of the machines that a packet to an address of the segment could
// reach: its last user, the one that it is reserved for, and the one that answers for it.
func (s *server) receivers(a netip.Addr) (list []*session.Session, known bool) {
	neighbour := s.near.owner(a, neighboursMaxAge)
	user := s.roster.at(a)
	list = []*session.Session{user, s.roster.of(s.Session.Policy().Owner(a).MAC.String()), s.roster.of(neighbour.String())}
	return slices.DeleteFunc(list, func(s *session.Session) bool { return s == nil }), user != nil || neighbour != nil || s.near.isRouted(a)
}

func (s *server) peerAt(a netip.Addr) judge.Peer {
	if !s.near.contains(a) {
		return judge.Peer{}
	}
	to, _ := s.receivers(a)
	owner := s.Session.Policy().Owner(a)
	watched := owner.Monitor || owner.Name == "" && len(to) > 0 && !slices.ContainsFunc(to, func(to *session.Session) bool { return !to.Monitored(a) })
	return judge.Peer{
		InSegment: true, Monitored: s.config.Monitor || watched,
		Quarantined: slices.ContainsFunc(to, func(to *session.Session) bool { return to.Killed() != nil }),
	}
}

// admit leaves a flow to the kernel. While any client is quarantined, one to a stranger's
// address loses its first packet, so that the address's owner can be found out first.
func (g *segment) admit(s *session.Session, e session.Event, p packet.Packet) packet.Fate {
	if to := p.Destination.Addr(); e.Question.ToClient && !e.Own {
		if _, known := g.receivers(to); !known && slices.ContainsFunc(g.Members(), isKilled) {
			g.near.solicit(to)
			return packet.Drop
		}
	}
	return g.table.Admit(s, e, p)
}

func isKilled(m supervisor.Member) bool { return m.Session.Killed() != nil }

// isolate cuts others' flows to the quarantined clients, which would be a way out for them.
// It also keeps the owners of all such flows' addresses known, which the kernel forgets of an idle one.
func (s *server) isolate() {
	if s.config.Interfaces == nil {
		return
	}
	for _, f := range s.Live() {
		if f.Question.ToClient && !f.Own && s.peerAt(f.Address).Quarantined {
			f.Cut()
		}
	}
}

func (s *server) afterKill(killed *session.Session, e session.Event) {
	s.config.Logger.Warn("quarantined", "session", killed.ID(), "rule", e.Rule, "reason", e.Reason)
	s.sharing.kill(killed, e.Decision)
	s.near.owner(netip.Addr{}, 0)
	s.isolate()
	if e.Reason == reason.Operator { // who can wait for the disk, as the packet queue cannot
		s.report("saving state", s.state.save(s.Members))
	} else {
		s.state.changed()
	}
}

// wakeIsolation has isolate run soon, and once for many kills.
func (s *server) wakeIsolation() {
	select {
	case s.killedElsewhere <- struct{}{}:
	default:
	}
}

// KillAgain outweighs a release that another node may be making at this moment.
func (s *server) KillAgain(m supervisor.Member, d rules.Decision) {
	s.sharing.kill(m.Session, d)
	s.report("saving state", s.state.save(s.Members))
}

// Release ends a quarantine, also for the next supervisor and the other nodes.
func (s *server) Release(m supervisor.Member) error {
	if s.sharing.store == nil {
		m.Session.Release()
	}
	s.sharing.end(s.sharing.killsOf(m.Session)...)
	s.config.Logger.Info("released", "session", m.Session.ID())
	err := s.state.save(s.Members)
	s.report("saving state", err)
	return err
}

func (r *roster) of(key string) *session.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.byKey[key]; c != nil {
		return c.Session
	}
	return nil
}
