package session

import (
	"net/netip"
	"slices"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/rules"
)

// About begins the question about a flow, with what the client was told of its address.
func (s *Session) About(way judge.Way, f rules.Flow) judge.Question {
	q := judge.Question{Way: way, Source: f.Source, Name: f.Name, Port: f.Port, Protocol: f.Protocol}
	if name, isStandIn := s.standIns.nameAt(f.Address); isStandIn {
		q.Name = name
		return q
	}
	return s.At(q, f.Address)
}

// At moves a question to an address.
func (s *Session) At(q judge.Question, a netip.Addr) judge.Question {
	if a != q.Address {
		q.Address, q.Pinned = a, s.pins.names(a)
	}
	return q
}

// Stating adds a flow's opening to its question. The client may have looked the host up after it connected.
func (s *Session) Stating(q judge.Question, opening judge.Opening, host judge.Host) judge.Question {
	q.Opening, q.Host = opening, host
	if host.Name.IsValid() && !slices.Contains(q.Pinned, host.Name) && slices.Contains(s.pins.names(q.Address), host.Name) {
		q.Pinned = append(slices.Clip(q.Pinned), host.Name)
	}
	return q
}

// Judge asks the judge, under the policy in force. It records nothing.
func (s *Session) Judge(q judge.Question) Event {
	j := s.judge()
	s.refresh(j, &q)
	e := Event{Kind: audit.Flow, Plan: j.Ask(q), policy: j.Policy}
	if s.mayBeInnocent(&q, &e.Plan) {
		e.Plan = j.Ask(q)
	}
	if q.Way == judge.Lookup || q.Way == judge.Alias {
		e.Kind = audit.DNS
	}
	return e
}

// JudgePacket is Judge for a packet that the kernel holds.
func (s *Session) JudgePacket(q judge.Question, pkt judge.Packet) Event {
	j := s.judge()
	s.refresh(j, &q)
	e := Event{Kind: audit.Flow, Plan: j.AskPacket(q, pkt), policy: j.Policy}
	if s.mayBeInnocent(&q, &e.Plan) {
		e.Plan = j.AskPacket(q, pkt)
	}
	return e
}

// mayBeInnocent adds to a question that pins were lost. That is costly to find out, and only matters to a kill.
func (s *Session) mayBeInnocent(q *judge.Question, p *judge.Plan) bool {
	q.PinsLost = p.Verdict == rules.Kill && s.config.PinsLost != nil && s.Killed() == nil && s.config.PinsLost()
	return q.PinsLost
}

func (s *Session) judge() judge.Judge { return judge.Judge{Policy: s.Policy(), Approvals: s.approvals} }

// refresh fills in the facts that can change under a live flow.
func (s *Session) refresh(j judge.Judge, q *judge.Question) {
	q.Sample = s.pins.sample(j, q.Address, q.Pinned)
	q.Own = s.config.Own.Contains(q.Address)
	if q.Way == judge.Lookup {
		q.Suffixes = s.suffixes.list()
	}
	if !s.config.Gateway {
		q.Source = netip.Addr{}
	}
	q.Monitored = s.Monitored(q.Source)
	if s.config.PeerAt != nil && q.Protocol != 0 {
		to := s.config.PeerAt(q.Address)
		q.ToClient, q.Quarantined, q.ToMonitored = to.InSegment, to.Quarantined, to.Monitored
	}
}
