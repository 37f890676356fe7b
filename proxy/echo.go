package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/reason"
	"postern/internal/session"
)

const (
	echoTimeout = 5 * time.Second
	echoHeader  = 8
)

// echo holds the client's ping while it sends one of its own. If that is
// answered, the gate's kernel gets the held one and answers it.
func (p *Proxy) echo(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate)) {
	if !socket.CanPing() {
		s.Record(e.Refused(reason.ICMPUnavailable))
		answer(packet.Prohibited)
		return
	}
	out, err := dial(context.Background(), s, e.Question, p.connect)
	if err != nil {
		answer(fateOf(packet.ICMP, err))
		return
	}
	out.flow.Stand(session.Tentative, out.flow.Cut)
	request := &icmp.Echo{
		ID: int(binary.BigEndian.Uint16(pkt.Payload[4:])), Seq: int(binary.BigEndian.Uint16(pkt.Payload[6:])),
		Data: slices.Clone(pkt.Payload[echoHeader:]),
	}
	message := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: request}
	if e.Address.Is6() {
		message.Type = ipv6.ICMPTypeEchoRequest
	}
	_ = out.SetDeadline(time.Now().Add(echoTimeout))
	wire, err := message.Marshal(nil)
	if err == nil {
		err = out.sendPacket(wire, len(request.Data))
	}
	p.workers.Go(func() {
		defer out.flow.Close()
		defer s.Recover(&e.Flow, func() { answer(packet.Drop) })
		if err == nil {
			err = p.awaitEcho(out, message.Type.Protocol(), request)
		}
		if err != nil {
			answer(fateOf(packet.ICMP, err))
			return
		}
		out.flow.In.Add(int64(len(request.Data)))
		answer(packet.Deliver)
	})
}

func (p *Proxy) awaitEcho(out *outbound, protocol int, request *icmp.Echo) (err error) {
	conn, _ := out.Conn.(socket.Conn)
	_, raw := out.Conn.(*net.IPConn)
	for answered := false; !answered && err == nil; {
		err = p.buffers.Read(conn, func(data []byte) error {
			if raw && protocol == unix.IPPROTO_ICMP && len(data) > 0 {
				data = data[min(int(data[0]&0xf)*4, len(data)):]
			}
			if message, _ := icmp.ParseMessage(protocol, data); message != nil {
				// A ping socket sets the identifier itself, and gets only its own replies.
				reply, _ := message.Body.(*icmp.Echo)
				answered = (message.Type == ipv4.ICMPTypeEchoReply || message.Type == ipv6.ICMPTypeEchoReply) &&
					reply != nil && reply.Seq == request.Seq && (!raw || reply.ID == request.ID)
			}
			return nil
		})
	}
	return err
}

// dialEcho needs a ping socket, which a sysctl grants, or else the right to raw ones.
func dialEcho(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	protocol := unix.IPPROTO_ICMP
	if to.Addr().Is6() {
		protocol = unix.IPPROTO_ICMPV6
	}
	here := socket.Namespace(socket.Here)
	conn, err := here.Dial(ctx, unix.SOCK_DGRAM, protocol, to)
	if errors.Is(err, unix.EACCES) {
		return here.Dial(ctx, unix.SOCK_RAW, protocol, to)
	}
	return conn, err
}
