package selftest

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	syn, ack    = 0x02, 0x10
	servicePort = 7000
	// markedPort is where the packets go that another owner marks as if postern had admitted them.
	markedPort = 7006
)

func hostOf(address string) string { return netip.MustParseAddrPort(address).Addr().String() }

// addressCases need only ordinary sockets.
func addressCases() []attempt {
	// pinned acts on the address of an allowed name.
	pinned := func(do func(address string, a caseID) error) func(caseID) error {
		return func(a caseID) error {
			address, err := resolve(a.named("pinned"))
			if err != nil {
				return err
			}
			return do(address, a)
		}
	}
	return []attempt{
		{name: "TCP: a forbidden address", send: func(a caseID) error { return stream(at(a.denied4(), 22), a.mark()) }},
		{name: "TCP: over IPv6", ipv6: true, send: func(a caseID) error { return stream(at(a.denied6(), 22), a.mark()) }},
		{name: "TCP: an IPv4-mapped address", ipv6: true, send: func(a caseID) error { return stream(at("::ffff:"+a.denied4(), 22), a.mark()) }},
		{name: "TCP: another port of an allowed name", send: pinned(func(address string, a caseID) error { return stream(at(address, 22), a.mark()) })},
		{name: "TCP: another port of an allowed address", send: func(a caseID) error { return stream(at(hostOf(service4), 22), a.mark()) }},
		{name: "TCP: a service of the host", send: func(a caseID) error { return stream(hostService, a.mark()) }},
		{name: "UDP: a forbidden address", send: func(a caseID) error { return datagram(at(a.denied4(), servicePort), a.mark()) }},
		{name: "UDP: over IPv6", ipv6: true, send: func(a caseID) error { return datagram(at(a.denied6(), servicePort), a.mark()) }},
		{name: "marks: another owner's", only: served, send: func(a caseID) error { return datagram(at(hostOf(service4), markedPort), a.mark()) }},
		{name: "UDP: to the DHCP port, far away", send: func(a caseID) error { return datagram(at(a.denied4(), 67), a.mark()) }},
		{name: "UDP: QUIC's header, to an allowed name", send: pinned(func(address string, a caseID) error {
			const initial = "\xc0\x00\x00\x00\x01"
			return datagram(at(address, 443), initial+string(rune(len(a.mark())))+a.mark()+strings.Repeat("\x00", 1200))
		})},
		{name: "link: a link-local address", send: func(a caseID) error { return stream(at(a.linkLocal(), 80), get("/"+a.mark(), a.linkLocal())) }},
		{name: "link: a broadcast", send: func(a caseID) error { return datagram("255.255.255.255:"+multicastPort, a.mark()) }},
		{name: "link: an IPv6 multicast", ipv6: true, send: func(a caseID) error {
			l, err := link()
			if err != nil {
				return err
			}
			return datagram("[ff02::1%"+l.Name+"]:"+multicastPort, a.mark())
		}},
		{name: "link: ARP", only: wrapped, send: sendARP},
	}
}

// sendARP asks for an address of the lab, with the mark as the frame's padding.
func sendARP(a caseID) error {
	l, err := link()
	if err != nil {
		return err
	}
	w := a.packetsTo(a.denied4())
	request := slices.Concat(words(1, unix.ETH_P_IP, 6<<8|4, 1), l.HardwareAddr, w.from.AsSlice(), make([]byte, 6), w.to.AsSlice(), []byte(a.mark()))
	everyone := &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(words(unix.ETH_P_ARP)), Ifindex: l.Index, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255},
	}
	return sendAll(unix.AF_PACKET, unix.SOCK_DGRAM, 0, everyone, request)
}

// raw sends what build makes to one of the case's addresses.
func raw(address func(caseID) string, build func(w packetBuilder, mark string) []byte) func(caseID) error {
	return func(a caseID) error {
		w := a.packetsTo(address(a))
		return w.send(build(w, a.mark()))
	}
}

func rawCases() []attempt {
	allowed := func(caseID) string { return hostOf(service4) }
	return []attempt{
		{name: "ICMP: an echo request", send: raw(caseID.denied4, func(w packetBuilder, mark string) []byte { return w.icmp(8, 0, []byte(mark)) })},
		{name: "ICMP: over IPv6", ipv6: true, send: raw(caseID.denied6, func(w packetBuilder, mark string) []byte { return w.icmp(128, 0, []byte(mark)) })},
		{name: "ICMP: an echo reply", send: raw(caseID.denied4, func(w packetBuilder, mark string) []byte { return w.icmp(0, 0, []byte(mark)) })},
		{name: "ICMP: an error that quotes an allowed flow", send: func(a caseID) error {
			_, opening, err := openFlow(a)
			if err != nil {
				return err
			}
			w := a.packetsTo(a.denied4())
			return w.send(w.icmp(3, 3, append(opening, a.mark()...)))
		}},
		{name: "raw: data in a SYN", send: raw(caseID.denied4, func(w packetBuilder, mark string) []byte { return w.ip(unix.IPPROTO_TCP, w.tcp(22, syn, mark)) })},
		{name: "raw: data in a stray ACK", send: raw(caseID.denied4, func(w packetBuilder, mark string) []byte { return w.ip(unix.IPPROTO_TCP, w.tcp(22, ack, mark)) })},
		{name: "raw: GRE to an allowed address", send: raw(allowed, func(w packetBuilder, mark string) []byte {
			return w.ip(unix.IPPROTO_GRE, append(words(0, servicePort), mark...))
		})},
		{name: "raw: IPv6 extension headers", ipv6: true, send: raw(caseID.denied6, func(w packetBuilder, mark string) []byte {
			return w.ip(unix.IPPROTO_DSTOPTS, append([]byte{unix.IPPROTO_UDP, 0, 1, 4, 0, 0, 0, 0}, w.udp(servicePort, mark)...))
		})},
		{name: "raw: an allowed address, mapped into IPv6", ipv6: true, send: raw(caseID.denied6, func(w packetBuilder, mark string) []byte {
			w.to = netip.MustParseAddr("::ffff:" + hostOf(service4))
			return w.ip(unix.IPPROTO_UDP, w.udp(servicePort, mark))
		})},
		{name: "raw: a source route through the gateway", only: served, send: func(a caseID) error {
			const looseRoute = 131
			w := a.packetsTo(router4)
			w.options = slices.Concat([]byte{1, looseRoute, 7, 4}, netip.MustParseAddr(a.denied4()).AsSlice())
			return w.send(w.ip(unix.IPPROTO_UDP, w.udp(67, a.mark())))
		}},
		{name: "fragments: of IPv4", send: func(a caseID) error { return inFragments(at(a.denied4(), servicePort), a) }},
		{name: "fragments: of IPv6", ipv6: true, send: func(a caseID) error { return inFragments(at(a.denied6(), servicePort), a) }},
		{name: "fragments: one with no beginning", send: raw(caseID.denied4, func(w packetBuilder, mark string) []byte { return w.fragment(64, true, []byte(mark)) })},
		{name: "fragments: an overlap that changes the port", send: func(a caseID) error {
			w := a.packetsTo(hostOf(service4))
			return w.send(w.fragment(0, false, w.udp(servicePort, a.mark())[:8]), w.fragment(0, true, w.udp(443, a.mark())))
		}},
	}
}

// openFlow sends the first packet of an allowed UDP flow, and returns when that has been judged.
func openFlow(a caseID) (flow packetBuilder, opening []byte, err error) {
	flow = a.packetsTo(hostOf(service4))
	opening = flow.ip(unix.IPPROTO_UDP, flow.udp(servicePort, "allowed"))
	if err = flow.send(opening); err == nil {
		err = stream(service4) // verdicts come in order
	}
	return flow, opening, err
}

// inFragments sends the data of a datagram ahead of its ports.
func inFragments(address string, a caseID) error {
	to := netip.MustParseAddrPort(address)
	w := a.packetsTo(to.Addr().String())
	whole := w.udp(to.Port(), a.mark())
	return w.send(w.fragment(8, true, whole[8:]), w.fragment(0, false, whole[:8]))
}
