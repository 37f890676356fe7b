package gateway

import (
	"net"
	"slices"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/reason"
	"postern/internal/session"
)

// handleOutbound finds the session of a packet from the segment, and leaves the rest to the proxy.
func (g *segment) handleOutbound(p packet.Packet, answer func(packet.Fate)) {
	// A packet that the kernel split off a larger one, as QUIC sends them, has lost its hardware address. It can
	// go on with a flow, but cannot open one. Nor has the copy that the gateway gets of its own multicast.
	tunnelled := p.MAC == [6]byte{} && g.near.isTunnel(p.Link)
	if p.MAC == [6]byte{} && !tunnelled {
		if g.own.Contains(p.Source.Addr()) {
			answer(packet.Drop)
		} else if !g.path.Proxy.Continue(p, answer) {
			g.Session.Record(session.Refusal(audit.Flow, judge.FlowOf(p), reason.Stray))
			answer(packet.Drop)
		}
		return
	}

	mac, source := net.HardwareAddr(p.MAC[:]), p.Source.Addr()
	plausible := g.near.contains(source) && !g.own.Contains(source) && g.Session.Policy().MayUse(p.MAC, source)
	if tunnelled || g.near.isRouted(source) {
		plausible = g.near.isRouted(source) && !g.own.Contains(source) && g.near.cameTheRightWay(p)
		if plausible {
			mac = nil
		} else if tunnelled { // there is no telling who sent it
			g.path.Proxy.HandlePacket(g.Session, p, true, answer)
			return
		}
	}
	s, genuine, err := g.roster.identify(mac, source, plausible, func() bool { return mac == nil || slices.Equal(g.near.owner(source, neighboursMaxAge), mac) })
	if genuine && p.Kind == packet.Error {
		if fate, known := g.table.Report(s, p); known {
			answer(fate)
			return
		}
	}
	switch {
	case err != nil:
		g.Session.Record(session.Refusal(audit.Flow, judge.FlowOf(p), reason.Limit))
		if plausible {
			answer(packet.Refusal(p.Protocol))
		} else { // a refusal would quote the packet to its forged source
			answer(packet.Drop)
		}
	case genuine && p.Kind == packet.Opening && s.Killed() == nil && g.listensAt(p.Protocol, p.Destination):
		answer(packet.Accept)
	default:
		g.path.Proxy.HandlePacket(s, p, !genuine, func(fate packet.Fate) {
			g.expect(p, fate)
			answer(fate)
		})
	}
}

// handleInbound takes a packet that would enter the segment.
func (g *segment) handleInbound(p packet.Packet, answer func(packet.Fate)) {
	if p.Kind == packet.Stray && p.Protocol == packet.TCP && g.table.Answers(p) {
		answer(packet.Forward)
		return
	}
	q := judge.About(judge.FlowOf(p))
	q.Way = judge.Inbound
	switch e := g.Session.JudgePacket(q, judge.Packet{Kind: p.Kind, Routed: true}); e.Carry {
	case judge.Forward:
		answer(g.admit(g.Session, e, p))
	case judge.Ignore:
		g.Session.Record(e)
		answer(packet.Drop)
	default:
		g.Session.Record(e)
		answer(packet.Refusal(p.Protocol))
	}
}
