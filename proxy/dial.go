package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/net/stagger"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/proxy/internal/relay"
	"postern/rules"
)

const (
	// dialTimeout need not be long: a client that is still waiting sends its SYN
	// again, and that starts a new attempt.
	dialTimeout = 10 * time.Second
	// fallbackDelay is how long one address of a name has before the next is tried as well.
	fallbackDelay = 300 * time.Millisecond
	maxFallbacks  = 8
	recentRoutes  = 1024
)

// refusedError is a refusal that has been recorded.
type refusedError struct{ rules.Decision }

func (e refusedError) Error() string { return reason.Refusal(e.Decision) }

// errFault is what a step returns after its panic has been recorded.
var errFault = refusedError{rules.Decision{Reason: reason.InternalError}}

// outbound is a socket to the outside, and the flow that accounts for its bytes.
type outbound struct {
	net.Conn
	session *session.Session
	flow    *session.Flow
	// verified is set if postern speaks TLS over it.
	verified *tls.Conn
}

// forHTTP is what requests are written to.
func (o *outbound) forHTTP() net.Conn {
	if o.verified != nil {
		return o.verified
	}
	return o
}

func (o *outbound) tcp() *net.TCPConn {
	conn, _ := o.Conn.(*net.TCPConn)
	return conn
}

func (o *outbound) Read(buffer []byte) (int, error) {
	n, err := o.Conn.Read(buffer)
	o.flow.In.Add(int64(n))
	return n, err
}

// Write fails with a refusedError when a budget runs out. net/http calls it on a goroutine of its own.
func (o *outbound) Write(data []byte) (n int, err error) {
	defer o.session.Recover(nil, func() { err = errFault })
	n, err = relay.Send(o.Conn, o.flow, data)
	if refused, ok := errors.AsType[relay.RefusedError](err); ok {
		err = refusedError{refused.Decision}
	}
	return n, err
}

// sendPacket writes a datagram that holds n of the client's bytes, if its budget covers
// them all. It never waits for room in the socket, which would hold up the packet queue.
func (o *outbound) sendPacket(wire []byte, n int) error {
	if refusal, ok := o.flow.TakeWhole(n); !ok {
		return refusedError{refusal}
	}
	conn, _ := o.Conn.(socket.Conn)
	err := socket.Control(conn, func(fd int) error {
		_, err := unix.Write(fd, wire)
		if errors.Is(err, unix.EMSGSIZE) { // this may be the news of an earlier one
			_, err = unix.Write(fd, wire)
		}
		return err
	})
	if err == nil {
		o.flow.Out.Add(int64(n))
	}
	return err
}

func (o *outbound) CloseWrite() error { return o.flow.CloseWrite(o.tcp()) }

func (o *outbound) Close() error {
	o.flow.Close()
	return nil
}

// connector opens the socket of an allowed flow. Only dial may call one.
type connector func(context.Context, *rules.Policy, judge.Plan) (net.Conn, error)

func connectOutside(ctx context.Context, policy *rules.Policy, p judge.Plan) (net.Conn, error) {
	to := netip.AddrPortFrom(p.Address, p.Port)
	switch p.Protocol {
	case rules.TCP:
		if parent := policy.ParentProxy(p.Address); parent != nil {
			return dialThrough(ctx, parent, to)
		}
		var dialer net.Dialer
		if p.Question.Opening != judge.Unread {
			dialer.Control = socket.AckWithData
		}
		// DialTCP would bind first, and so use up a port for all destinations at once.
		return dialer.DialContext(ctx, "tcp", to.String())
	case rules.UDP:
		return socket.Namespace(socket.Here).Dial(ctx, unix.SOCK_DGRAM, 0, to)
	default:
		return dialEcho(ctx, to)
	}
}

// dial is the one way out. It asks the judge itself, whatever its caller has
// found, and sends nothing until the decision is in the audit log.
func dial(ctx context.Context, s *session.Session, q judge.Question, connect connector) (out *outbound, err error) {
	defer s.Recover(&rules.Flow{Source: q.Source, Address: q.Address, Port: q.Port, Protocol: q.Protocol}, func() { err = errFault })
	if !q.Address.IsValid() {
		return nil, errors.New("no address to dial")
	}
	q.Request = nil
	e := s.Judge(q)
	if ctx.Err() != nil { // it has given way, and must not wait for room that it holds itself
		if d := s.Record(e); d.Verdict != rules.Allow {
			return nil, refusedError{d}
		}
		return nil, ctx.Err()
	}
	flow, d := s.Admit(e)
	if flow == nil {
		return nil, refusedError{d}
	}
	defer func() {
		if out == nil {
			flow.Close()
		}
	}()

	limited, cancel := context.WithTimeout(flow.Context(), dialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	conn, err := connect(limited, s.Policy(), e.Plan)
	switch {
	case socket.IsShortage(err):
		return nil, refusedError{s.Record(e.Refused(reason.Limit))}
	case err != nil:
		return nil, err
	case !flow.Attach(conn):
		return nil, context.Canceled
	}
	flow.Admitted(e)
	return &outbound{Conn: conn, session: s, flow: flow}, nil
}

// dial tries a name's addresses as the client would have, had the proxy not
// already told it that it was connected. It returns the address that answered.
func (st *stream) dial(e session.Event) (*outbound, netip.Addr, error) {
	questions := fallbacks(st.session, e)
	connect := func(ctx context.Context, policy *rules.Policy, p judge.Plan) (net.Conn, error) {
		st.yield()
		return st.connect(ctx, policy, p)
	}
	out, winner, err := stagger.First(st.flow.Context(), len(questions), fallbackDelay,
		func(ctx context.Context, i int) (*outbound, error) {
			return dial(ctx, st.session, questions[i], connect)
		},
		func(spare *outbound) { spare.flow.Close() })
	return out, questions[max(winner, 0)].Address, err
}

// route asks the kernel for the source address of its route, which sends nothing.
func route(from, to *net.UDPAddr) (net.IP, error) {
	conn, err := net.DialUDP("udp", from, to)
	if err != nil {
		return nil, err
	}
	source, _ := conn.LocalAddr().(*net.UDPAddr)
	return source.IP, conn.Close()
}

// checkRoute lets a client hear of a missing route before its handshake. A route that was there a second ago is taken to be there still.
func (p *Proxy) checkRoute(s *session.Session, e session.Event) error {
	if time.Since(p.routed.get(e.Address)) < time.Second {
		return nil
	}
	_, err := route(nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(e.Address, e.Port)))
	if err == nil {
		p.routed.add(e.Address, time.Now())
	} else if socket.IsShortage(err) {
		return refusedError{s.Record(e.Refused(reason.Limit))}
	}
	return err
}

// fateOf tells a client what became of its flow, as the network would have.
func fateOf(protocol packet.Protocol, err error) packet.Fate {
	var refused refusedError
	switch {
	case errors.As(err, &refused):
		return packet.Refusal(protocol)
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return packet.Closed
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, unix.ETIMEDOUT),
		errors.Is(err, net.ErrClosed), errors.Is(err, unix.EAGAIN), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.EMSGSIZE):
		return packet.Drop
	}
	return packet.Unreachable
}
