package forward

import (
	"encoding/binary"
	"slices"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"postern/internal/net/netns"
)

// nudger makes the ends of an idle TCP connection speak. A reset needs their
// sequence numbers, which only they know; each answers a stray SYN-ACK with an
// ACK (RFC 5961), and the rules reset that.
type nudger struct{ ipv4, ipv6 int }

func openNudger() (n nudger, err error) {
	const kind = unix.SOCK_RAW | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	n.ipv6 = -1
	n.ipv4, err = unix.Socket(unix.AF_INET, kind, unix.IPPROTO_RAW)
	if err == nil && netns.HasIPv6() {
		n.ipv6, err = unix.Socket(unix.AF_INET6, kind, unix.IPPROTO_RAW)
	}
	return n, err
}

func (n nudger) close() { _, _ = unix.Close(n.ipv4), unix.Close(n.ipv6) }

// nudge writes to the sender of the tuple, in its peer's name. If that fails, the
// sender is still reset when it next speaks.
func (n nudger) nudge(sent conntrack.Tuple) {
	const tcpHeader, synAck, hops = 20, 0x12, 64
	to := sent.IP.SourceAddress
	addresses := slices.Concat(sent.IP.DestinationAddress.AsSlice(), to.AsSlice())
	segment := make([]byte, tcpHeader)
	binary.BigEndian.PutUint16(segment, sent.Proto.DestinationPort)
	binary.BigEndian.PutUint16(segment[2:], sent.Proto.SourcePort)
	segment[12], segment[13] = tcpHeader/4<<4, synAck
	sum := uint32(unix.IPPROTO_TCP + tcpHeader)
	for word := range slices.Chunk(slices.Concat(addresses, segment), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(segment[16:], ^uint16(sum+sum>>16))

	if to.Is4() { // the kernel fills in the length and the checksum
		header := []byte{0x45, 0, 0, 0, 0, 0, 0, 0, hops, unix.IPPROTO_TCP, 0, 0}
		_ = unix.Sendto(n.ipv4, slices.Concat(header, addresses, segment), 0, &unix.SockaddrInet4{Addr: to.As4()})
	} else {
		header := []byte{0x60, 0, 0, 0, 0, tcpHeader, unix.IPPROTO_TCP, hops}
		_ = unix.Sendto(n.ipv6, slices.Concat(header, addresses, segment), 0, &unix.SockaddrInet6{Addr: to.As16()})
	}
}
