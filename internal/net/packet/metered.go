package packet

// Metered is forwarded by the kernel, like the replies to it, but the next packet
// of its flow is held again. It differs from Forward in one bit.
const Metered = Forward | 8

const maxTCPHeader = 60

// SegmentData returns the data of a TCP segment, or nil for any other packet.
func SegmentData(data []byte) []byte {
	p, body := parseIP(data, false)
	if p.Protocol != TCP || len(body) < tcpHeader {
		return nil
	}
	return body[min(max(int(body[12]>>4)*4, tcpHeader), len(body)):]
}

// Truncated describes a packet of that size, of which p was only the start. A TCP
// header is then counted as data, so that no data can be missed.
func (p Packet) Truncated(size int) Packet {
	p.Size = size
	if p.Protocol == TCP {
		p.Size += maxTCPHeader
	}
	return p
}

// Load is how many of a packet's bytes are its sender's own. What is in IP options
// or past the stated end of a datagram reaches the far side too, and so counts.
func (p Packet) Load() int {
	load := p.Size - 20
	if p.Source.Addr().Is6() {
		load = p.Size - 40
	}
	switch {
	case p.Kind == Error:
	case p.Protocol == TCP:
		return max(len(p.Payload), load-maxTCPHeader)
	case p.Protocol == UDP, p.Protocol == ICMP:
		return max(0, load-shortHeader)
	}
	return max(0, load)
}
