package proxy

import (
	"context"
	"net/netip"
	"slices"

	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/session"
	"postern/rules"
)

// HandlePacket has the judge decide the fate of a packet that the kernel holds for a session. forged
// says that the sender has no right to its source address. It does not block, and calls answer once.
func (p *Proxy) HandlePacket(s *session.Session, pkt packet.Packet, forged bool, answer func(packet.Fate)) {
	if !forged && p.Continue(pkt, answer) {
		return
	}
	key := tuple{pkt.Protocol, pkt.Source, pkt.Destination}
	q := s.About(judge.Direct, judge.FlowOf(pkt))
	q.From = judge.Socket{Protocol: q.Protocol, Port: pkt.Source.Port()}
	e := s.JudgePacket(q, judge.Packet{
		Kind: pkt.Kind, Forged: forged, Late: pkt.Kind != packet.Opening && p.recent.get(key), Routed: p.config.Forward != nil,
	})
	switch {
	case e.Carry == judge.Refuse && pkt.Kind == packet.Opening:
		s.Record(e)
		answer(packet.Refusal(pkt.Protocol))
	case e.Carry == judge.Refuse:
		s.Record(e)
		answer(packet.Prohibited)
	case e.Carry == judge.Ignore:
		s.Record(e)
		answer(packet.Drop)
	case e.Carry == judge.Reset:
		answer(packet.Closed)
	case e.Carry == judge.ToResolver:
		answer(packet.Deliver)
	case (e.Carry == judge.Forward || e.Carry == judge.Relay && pkt.Protocol != packet.TCP) && s.AwaitsTaint(e):
		p.holdForTaint(s, e, pkt, answer)
	case e.Carry == judge.Forward:
		p.verdicts.RLock()
		defer p.verdicts.RUnlock()
		answer(p.config.Forward(s, e, pkt))
	case pkt.Protocol == packet.TCP:
		p.holdSYN(s, pkt, e, answer)
	case e.Carry == judge.Relay:
		p.send(s, e, pkt, answer)
	default:
		p.holdPacket(s, e, pkt, answer)
	}
}

// send relays an allowed datagram or ping, and sees to its fate.
func (p *Proxy) send(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate)) {
	if pkt.Protocol == packet.UDP {
		p.sendDatagram(s, e, pkt, answer)
	} else {
		p.echo(s, e, pkt, answer)
	}
}

// holdFirst keeps a flow's first packet, and no other, while wait runs on a goroutine of its own. That calls letGo when later ones may follow.
func (p *Proxy) holdFirst(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate), wait func(ctx context.Context, pkt packet.Packet, letGo func())) {
	held := p.hold(s, pkt, e, answer)
	if held == nil {
		return
	}
	pkt.Payload = slices.Clone(pkt.Payload)
	p.workers.Go(func() {
		letGo := func() { p.forget(held.first.tuple, held) }
		defer held.flow.Close()
		defer letGo()
		defer s.Recover(&e.Flow, func() { answer(packet.Drop) })
		wait(held.flow.Context(), pkt, letGo)
	})
}

// holdPacket sends a datagram or a ping whose plan must be settled first.
func (p *Proxy) holdPacket(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate)) {
	p.holdFirst(s, e, pkt, answer, func(ctx context.Context, pkt packet.Packet, _ func()) {
		if e, err := p.permit(ctx, s, e); err != nil {
			answer(fateOf(pkt.Protocol, err))
		} else {
			p.send(s, e, pkt, answer)
		}
	})
}

// holdForTaint has a packet judged again once its flow's taints are in force.
func (p *Proxy) holdForTaint(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate)) {
	p.holdFirst(s, e, pkt, answer, func(_ context.Context, pkt packet.Packet, letGo func()) {
		e := s.Absorb(e)
		letGo()
		if e.Verdict == rules.Allow {
			p.HandlePacket(s, pkt, false, answer)
			return
		}
		s.Record(e)
		answer(packet.Refusal(pkt.Protocol))
	})
}

// AwaitVerdicts returns when the kernel has heard of every flow that has been left to it so far.
func (p *Proxy) AwaitVerdicts() {
	p.verdicts.Lock()
	defer p.verdicts.Unlock()
}

// Probe takes the locks that a packet would need, and so does not return while one is stuck.
func (p *Proxy) Probe(pkt packet.Packet) {
	key := tuple{pkt.Protocol, pkt.Source, pkt.Destination}
	p.AwaitVerdicts()
	p.forget(key, nil)
	p.recent.get(key)
	p.dialed.get(opener{})
	p.routed.get(netip.Addr{})
	p.replies.mu.Lock()
	defer p.replies.mu.Unlock()
}
