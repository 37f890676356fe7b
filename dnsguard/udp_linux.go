package dnsguard

import (
	"errors"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"postern/internal/address"
)

// ServeUDP answers on a socket, as whichever address each query was sent to.
// The guard closes the socket.
func (g *Guard) ServeUDP(conn *net.UDPConn) error {
	err4 := ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true)
	err6 := ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
	if err4 != nil && err6 != nil {
		return errors.Join(err4, err6, conn.Close())
	}
	buffer, control := make([]byte, maxQuerySize), make([]byte, 128)
	g.loops.Go(conn, func() error {
		n, controlSize, _, peer, err := conn.ReadMsgUDPAddrPort(buffer, control)
		if err != nil {
			return err
		}
		client := address.Canonical(peer.Addr())
		if s := g.sessions(client); s != nil {
			from := replyFrom(control[:controlSize])
			g.handle(s, client, buffer[:n], false, &g.handlers, func(reply []byte) { _, _, _ = conn.WriteMsgUDPAddrPort(reply, from, peer) })
		}
		return nil
	})
	return nil
}

// replyFrom turns the note of a query's destination into that of its reply's source.
func replyFrom(control []byte) (source []byte) {
	for len(control) > 0 {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		switch control = rest; {
		case err != nil:
			return source
		case header.Level == unix.SOL_IP && header.Type == unix.IP_PKTINFO && len(data) >= unix.SizeofInet4Pktinfo:
			return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte(data[8:])})
		case header.Level == unix.SOL_IPV6 && header.Type == unix.IPV6_PKTINFO && len(data) >= unix.SizeofInet6Pktinfo:
			source = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: [16]byte(data)})
		}
	}
	return source
}
