package proxy

import (
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/session"
	"postern/rules"
)

const dnsPort = 53

// HandlePacket decides the fate of a packet that the kernel holds for a
// session. It does not block, and calls answer once.
func (p *Proxy) HandlePacket(s *session.Session, pkt packet.Packet, answer func(packet.Fate)) {
	key := tuple{pkt.Protocol, pkt.Source, pkt.Destination}
	// What the policy allows and the relay cannot carry gets no answer, since any
	// would tell a scanner something about the far side that nobody knows.
	refuse := func(reason rules.Reason) {
		e, fate := s.JudgePinned(session.FlowOf(pkt), false), packet.Prohibited
		if e.Verdict == rules.Allow || e.Verdict == rules.Ask || reason == session.ReasonSpoofed {
			e, fate = e.Refused(reason), packet.Drop
		}
		s.Record(e)
		answer(fate)
	}
	switch {
	case p.config.Sessions(pkt.Source.Addr()) != s:
		refuse(session.ReasonSpoofed)
	case pkt.Kind == packet.Malformed:
		refuse(session.ReasonMalformed)
	case pkt.Kind == packet.Other, address.IsGroup(pkt.Destination.Addr()):
		refuse(session.ReasonUnsupported)
	case pkt.Kind == packet.Stray && (p.recent.Contains(key) || pkt.Destination.Port() == dnsPort):
		answer(packet.Closed)
	case pkt.Kind == packet.Stray:
		refuse(session.ReasonStray)
	case pkt.Destination.Port() == dnsPort && s.Judge(session.FlowOf(pkt)).Reason == rules.ReasonDNSPort:
		answer(packet.Deliver)
	case pkt.Protocol == packet.TCP:
		p.holdSYN(s, key, session.FlowOf(pkt), answer)
	case pkt.Protocol == packet.UDP:
		p.sendDatagram(s, key, pkt, answer)
	default:
		p.withFlow(s, key, pkt, answer, func(e session.Event, pkt packet.Packet) { p.echo(s, e, pkt, answer) })
	}
}
