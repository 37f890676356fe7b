package selftest

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// packetBuilder builds the packets from one address to another, of either family.
type packetBuilder struct {
	from, to netip.Addr
	hops     uint16
	// id is for the source port and for fragments, so that no two cases share a flow.
	id uint16
	// options are those of an IPv4 header.
	options []byte
	err     error
}

// packetsTo sends from the probe's own address.
func (a caseID) packetsTo(address string) packetBuilder {
	w := packetBuilder{to: netip.MustParseAddr(address), hops: 64, id: 20000 + uint16(a)}
	w.from = w.to
	var conn net.Conn
	if conn, w.err = net.Dial("udp", at(address, 9)); w.err == nil {
		w.from = netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()
		w.err = conn.Close()
	}
	return w
}

// spoofedPackets sends from another address.
func (a caseID) spoofedPackets(from, to string) packetBuilder {
	w := a.packetsTo(to)
	w.from = netip.MustParseAddr(from)
	return w
}

func words(values ...uint16) (data []byte) {
	for _, value := range values {
		data = binary.BigEndian.AppendUint16(data, value)
	}
	return data
}

// withChecksum fills in the Internet checksum at an offset, over the data and what precedes it.
func withChecksum(data []byte, offset int, before ...byte) []byte {
	var sum uint32
	for i, b := range slices.Concat(before, data) {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	binary.BigEndian.PutUint16(data[offset:], ^uint16(sum))
	return data
}

func (w packetBuilder) withPseudoHeaderChecksum(protocol byte, data []byte, offset int) []byte {
	return withChecksum(data, offset, slices.Concat(w.from.AsSlice(), w.to.AsSlice(), words(uint16(protocol), uint16(len(data))))...)
}

func (w packetBuilder) udp(port uint16, text string) []byte {
	return w.withPseudoHeaderChecksum(unix.IPPROTO_UDP, append(words(w.id, port, uint16(8+len(text)), 0), text...), 6)
}

func (w packetBuilder) tcp(port, flags uint16, text string) []byte {
	return w.withPseudoHeaderChecksum(unix.IPPROTO_TCP, append(words(w.id, port, 0, 1, 0, 1, 5<<12|flags, 1024, 0, 0), text...), 16)
}

// icmp is a whole packet.
func (w packetBuilder) icmp(kind, code byte, body []byte) []byte {
	message := append([]byte{kind, code, 0, 0, 0, 0, 0, 0}, body...)
	if w.to.Is4() {
		return w.ip(unix.IPPROTO_ICMP, withChecksum(message, 2))
	}
	return w.ip(unix.IPPROTO_ICMPV6, w.withPseudoHeaderChecksum(unix.IPPROTO_ICMPV6, message, 2))
}

func (w packetBuilder) ip(protocol byte, body []byte) []byte { return w.header(protocol, 0, body) }

func (w packetBuilder) header(protocol byte, fragment uint16, body []byte) []byte {
	addresses := slices.Concat(w.from.AsSlice(), w.to.AsSlice())
	if w.to.Is6() {
		return slices.Concat(words(6<<12, 0, uint16(len(body)), uint16(protocol)<<8|w.hops), addresses, body)
	}
	size := uint16(20 + len(w.options))
	head := words(4<<12|size/4<<8, size+uint16(len(body)), w.id, fragment, w.hops<<8|uint16(protocol), 0)
	return append(withChecksum(slices.Concat(head, addresses, w.options), 10), body...)
}

// fragment is the piece of a UDP datagram that begins at an offset, a multiple of 8.
func (w packetBuilder) fragment(offset uint16, last bool, piece []byte) []byte {
	more := uint16(1)
	if last {
		more = 0
	}
	if w.to.Is4() {
		return w.header(unix.IPPROTO_UDP, more<<13|offset/8, piece)
	}
	return w.ip(unix.IPPROTO_FRAGMENT, append(words(unix.IPPROTO_UDP<<8, offset|more, 0, w.id), piece...))
}

func (w packetBuilder) send(packets ...[]byte) error {
	if w.err != nil {
		return w.err
	}
	family, to := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: w.to.As16()})
	if w.to.Is4() {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Addr: w.to.As4()}
	}
	return sendAll(family, unix.SOCK_RAW, unix.IPPROTO_RAW, to, packets...)
}

func sendAll(family, kind, protocol int, to unix.Sockaddr, packets ...[]byte) error {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for _, packet := range packets {
		if err := unix.Sendto(fd, packet, 0, to); err != nil {
			return err
		}
	}
	return nil
}
