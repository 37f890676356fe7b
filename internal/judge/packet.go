package judge

import (
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/reason"
	"postern/rules"
)

const dnsPort = 53

// Packet is what is known about a held packet, besides the flow that it would open.
type Packet struct {
	Kind packet.Kind
	// Forged says that its sender has no right to its source address.
	Forged bool
	// Late says that it belongs to a flow that has had its record.
	Late bool
	// Routed says that it came to a gateway, whose kernel can carry more than a relay can.
	Routed bool
}

// FlowOf is the flow that a packet would open.
func FlowOf(p packet.Packet) rules.Flow {
	return rules.Flow{Source: p.Source.Addr(), Address: p.Destination.Addr(), Port: p.Destination.Port(), Protocol: rules.Protocol(p.Protocol)}
}

// AskPacket gives the plan for a packet that the kernel holds. Only a routed one is ever forwarded.
func (j Judge) AskPacket(q Question, pkt Packet) Plan {
	p := j.Ask(q)
	// What the policy allows and cannot be carried gets no answer, since any
	// would tell a scanner something about the far side that nobody knows.
	cannotCarry := func(why rules.Reason) {
		if p.Passes() || p.Carry == Resolve {
			p.refuse(why)
			p.Carry = Ignore
		}
	}
	group := address.IsGroup(q.Address)
	routable := pkt.Routed && !group && pkt.Kind != packet.Malformed && pkt.Kind != packet.Error
	withinFlow := pkt.Kind == packet.Stray || pkt.Kind == packet.Error
	ping := pkt.Kind == packet.Opening && q.Protocol == rules.ICMP
	switch {
	case q.Way == Inbound:
		if withinFlow || pkt.Kind == packet.Malformed { // it must not revive a flow that a client opened
			p.refuse(reason.Stray)
			p.Carry = Ignore
		}
	case pkt.Forged && pkt.Routed && (group || q.Source.IsUnspecified()): // a machine that is looking for an address
		p.Decision, p.Carry = rules.Decision{Reason: rules.ReasonLinkLocal}, Ignore
	case pkt.Forged:
		j.refuseNameless(&p, reason.Spoofed)
		p.Carry = Ignore
	case routable && (p.Carry == Forward || p.Carry == Relay && ping): // a ping states no name, whichever rule admits it
		p.Carry = Forward
	case pkt.Kind == packet.Malformed:
		cannotCarry(reason.Malformed)
	case pkt.Kind == packet.Other, group:
		cannotCarry(reason.Unsupported)
	case withinFlow && (pkt.Late || q.Port == dnsPort):
		p.Carry = Reset
	case withinFlow:
		cannotCarry(reason.Stray)
	case p.Reason == rules.ReasonDNSPort:
		p.Carry = ToResolver
	case p.Carry == Forward:
		p.Carry = Relay
	}
	return p
}
