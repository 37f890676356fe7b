// Package packet reads the headers of an IP packet that the kernel holds for a
// verdict. It must never trust a length: the client wrote every byte.
package packet

import (
	"encoding/binary"
	"net/netip"

	"postern/internal/net/address"
)

// Fate is what the kernel does with a held packet. The zero Fate drops it.
type Fate uint32

// The fates.
const (
	Drop        Fate = iota
	Deliver          // to the gate's own stack, under its original address
	Relay            // to the transparent listener
	Closed           // answered as by a closed port
	Unreachable      // answered as by a router with no way there
	Prohibited       // answered as by a firewall
	Forward          // by the kernel, with the rest of its flow
	Accept           // by a listener of the gateway's own, with the rest of its flow
)

// Refusal is the fate of a packet that the policy refuses. TCP gets a reset,
// since a kernel may take an ICMP error for a passing fault and keep its client waiting.
func Refusal(protocol Protocol) Fate {
	if protocol == TCP {
		return Closed
	}
	return Prohibited
}

// Kind is the part that a packet plays in a flow.
type Kind uint8

// The kinds of packet.
const (
	Malformed Kind = iota
	// Opening is a TCP SYN, a UDP datagram or an ICMP echo request.
	Opening
	// Stray is any other TCP segment, which only makes sense within a flow.
	Stray
	// Error is an ICMP error, which is described by the flow that it quotes.
	Error
	// Other is any other ICMP message or protocol.
	Other
)

// Packet is a packet's summary. Payload points into the bytes that it was read from.
type Packet struct {
	Kind                Kind
	Protocol            Protocol
	Source, Destination netip.AddrPort
	// Payload is the data of a UDP datagram, or a whole ICMP echo request.
	Payload []byte
	Size    int
	// Sequence is a SYN's sequence number, which its repeats share.
	Sequence uint32
	// MAC is the sender's hardware address, if the link has such.
	MAC [6]byte
	// Link is the index of the interface by which it came.
	Link int
}

const (
	fragment     = 44
	icmpv6       = 58
	tcpHeader    = 20
	shortHeader  = 8 // of UDP and of ICMP
	finSynRstAck = 0x17
	syn          = 0x02
)

// Parse reads as much as is well formed.
func Parse(data []byte) Packet {
	p, body := parseIP(data, false)
	switch {
	case body == nil:
	case p.Protocol == TCP && len(body) >= tcpHeader:
		p.readPorts(body)
		p.Kind = Stray
		if body[13]&finSynRstAck == syn {
			p.Kind, p.Sequence = Opening, binary.BigEndian.Uint32(body[4:])
		}
	case p.Protocol == UDP && len(body) >= shortHeader:
		p.readPorts(body)
		if length := int(binary.BigEndian.Uint16(body[4:])); length >= shortHeader && length <= len(body) {
			p.Kind, p.Payload = Opening, body[shortHeader:length]
		}
	case p.Protocol == ICMP && len(body) >= shortHeader:
		p.readICMP(body)
	case p.Protocol != TCP && p.Protocol != UDP && p.Protocol != ICMP:
		p.Kind = Other
	}
	p.Size = len(data)
	return p
}

func (p *Packet) readPorts(body []byte) {
	p.Source = netip.AddrPortFrom(p.Source.Addr(), binary.BigEndian.Uint16(body))
	p.Destination = netip.AddrPortFrom(p.Destination.Addr(), binary.BigEndian.Uint16(body[2:]))
}

func (p *Packet) readICMP(body []byte) {
	echo, isError := byte(8), body[0] == 3 || body[0] == 11 || body[0] == 12
	if p.Source.Addr().Is6() {
		echo, isError = 128, body[0] >= 1 && body[0] <= 4
	}
	p.Kind = Other
	switch {
	case body[0] == echo:
		p.Kind, p.Payload = Opening, body
	case isError:
		quoted, start := parseIP(body[shortHeader:], true)
		if len(start) < 4 || quoted.Source.Addr() != p.Destination.Addr() || quoted.Destination.Addr() != p.Source.Addr() {
			return
		}
		if quoted.Protocol == TCP || quoted.Protocol == UDP {
			quoted.readPorts(start)
		}
		*p = Packet{Kind: Error, Protocol: quoted.Protocol, Source: quoted.Destination, Destination: quoted.Source}
	}
}

// parseIP returns a nil body for a broken header, and for a fragment, unless it is the first and an error quotes it.
func parseIP(data []byte, quoted bool) (p Packet, body []byte) {
	endpoint := func(b []byte) netip.AddrPort {
		a, _ := netip.AddrFromSlice(b)
		return netip.AddrPortFrom(address.Canonical(a), 0)
	}
	switch {
	case len(data) >= 20 && data[0]>>4 == 4:
		p = Packet{Protocol: Protocol(data[9]), Source: endpoint(data[12:16]), Destination: endpoint(data[16:20])}
		length, offset := int(data[0]&0xf)*4, binary.BigEndian.Uint16(data[6:])&0x1fff
		if length >= 20 && length <= len(data) && offset == 0 {
			body = data[length:]
		}
	case len(data) >= 40 && data[0]>>4 == 6:
		p = Packet{Source: endpoint(data[8:24]), Destination: endpoint(data[24:40])}
		p.Protocol, body = skipExtensions(data[6], data[40:])
		if quoted && p.Protocol == fragment && len(body) >= 8 && binary.BigEndian.Uint16(body[2:])>>3 == 0 {
			p.Protocol, body = skipExtensions(body[0], body[8:])
		}
		if p.Source.Addr().Is4() || p.Destination.Addr().Is4() { // mapped addresses never travel
			body = nil
		}
	}
	return p, body
}

func skipExtensions(next byte, data []byte) (Protocol, []byte) {
	const hopByHop, routing, options = 0, 43, 60
	for next == hopByHop || next == routing || next == options {
		if len(data) < 2 || len(data) < (int(data[1])+1)*8 {
			return Protocol(next), nil
		}
		next, data = data[0], data[(int(data[1])+1)*8:]
	}
	switch next {
	case icmpv6:
		return ICMP, data
	case byte(ICMP): // IPv4's, which must not pass for a ping here
		return ICMP, nil
	}
	return Protocol(next), data
}
