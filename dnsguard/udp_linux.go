package dnsguard

import (
	"errors"
	"net"

	"postern/internal/net/address"
	"postern/rules"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// ServeUDP answers on a socket, as whichever address each query was sent to.
// The guard closes the socket.
func (g *Guard) ServeUDP(conn *net.UDPConn) error {
	err4 := ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true)
	err6 := ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
	if err4 != nil && err6 != nil {
		return errors.Join(err4, err6, conn.Close())
	}
	d := &datagrams{guard: g, conn: conn, batches: ipv4.NewPacketConn(conn)} // its batches are of either family
	g.loops.Go(conn, d.serve)
	return nil
}

// maxBatch is how many queries are read, and how many repeated replies are sent, in one system call.
const maxBatch = 32

// datagrams serves one UDP socket.
type datagrams struct {
	guard   *Guard
	conn    *net.UDPConn
	batches *ipv4.PacketConn
	repeats repeats
	// These grow with the bursts that come.
	queries, replies []ipv4.Message
	full             bool
}

func (d *datagrams) serve() error {
	if d.queries == nil || d.full && len(d.queries) < maxBatch {
		d.queries = append(d.queries, ipv4.Message{Buffers: [][]byte{make([]byte, maxQuerySize)}, OOB: make([]byte, 128)})
		d.replies = append(d.replies, ipv4.Message{Buffers: make([][]byte, 1)})
	}
	n, err := d.batches.ReadBatch(d.queries, 0)
	if err != nil {
		return err
	}
	d.full = n == len(d.queries)
	d.repeats.expire()
	ready := 0
	for _, query := range d.queries[:n] {
		if d.answer(query, &d.replies[ready]) {
			ready++
		}
	}
	for unsent := d.replies[:ready]; len(unsent) > 0; {
		sent, _ := d.batches.WriteBatch(unsent, 0)
		unsent = unsent[max(sent, 1):] // a reply that cannot be sent holds up no other
	}
	return nil
}

// answer reports whether it has filled in the reply. If not, any reply is sent by itself.
func (d *datagrams) answer(query ipv4.Message, reply *ipv4.Message) (filled bool) {
	peer, _ := query.Addr.(*net.UDPAddr)
	sender := address.CanonicalPort(peer.AddrPort())
	client, wire := sender.Addr(), query.Buffers[0][:query.N]
	defer d.guard.supervisor.Recover(&rules.Flow{Source: client}, func() {})
	s := d.guard.sessions(client)
	if s == nil {
		return false
	}
	from := replyFrom(query.OOB[:query.NN])
	if packed, ok := d.repeats.reply(s, client, wire, reply.Buffers[0]); ok {
		reply.Buffers[0], reply.OOB, reply.Addr = packed, from, peer
		return true
	}
	d.repeats.add(client, wire, d.guard.handle(s, sender, wire, false, &d.guard.handlers, func(packed []byte) {
		_, _, _ = d.conn.WriteMsgUDP(packed, from, peer)
	}))
	return false
}

// replyFrom turns the note of a query's destination into that of its reply's source.
func replyFrom(control []byte) (source []byte) {
	for len(control) > 0 {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		control = rest
		switch {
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
