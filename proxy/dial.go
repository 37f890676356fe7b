package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/net/stagger"
	"postern/internal/session"
	"postern/internal/wording"
	"postern/rules"
)

const (
	// dialTimeout need not be long: a client that is still waiting sends its SYN
	// again, and that starts a new attempt.
	dialTimeout = 10 * time.Second
	// fallbackDelay is how long one address of a name has before the next is tried as well.
	fallbackDelay = 300 * time.Millisecond
	maxFallbacks  = 8
)

// refusedError is a refusal that has been recorded.
type refusedError struct{ rules.Decision }

func (e refusedError) Error() string { return wording.Refusal(e.Decision) }

// outbound is a socket to the outside, and the flow that accounts for it.
type outbound struct {
	conn   net.Conn
	flow   *session.Flow
	judged session.Event
}

func (o *outbound) tcp() *net.TCPConn {
	conn, _ := o.conn.(*net.TCPConn)
	return conn
}

// dial is the one way out. It judges the address itself, whatever its caller
// has found, and sends nothing until the decision is in the audit log.
func dial(ctx context.Context, s *session.Session, f rules.Flow) (*outbound, error) {
	if !f.Address.IsValid() {
		return nil, errors.New("no address to dial")
	}
	e := s.Judge(f)
	return connect(ctx, s, e, func(ctx context.Context) (net.Conn, error) {
		to := netip.AddrPortFrom(f.Address, f.Port)
		switch f.Protocol {
		case rules.TCP:
			if parent := s.Policy().ParentProxy(f.Address); parent != nil {
				return dialThrough(ctx, parent, to)
			}
			// DialTCP would bind first, and so use up a port for all destinations at once.
			return new(net.Dialer).DialContext(ctx, "tcp", to.String())
		case rules.UDP:
			return socket.Namespace(socket.Here).Dial(ctx, unix.SOCK_DGRAM, 0, to)
		default:
			return dialEcho(ctx, to)
		}
	})
}

// connect records a decision and, if it allows the flow, opens its socket.
func connect(ctx context.Context, s *session.Session, e session.Event, open func(context.Context) (net.Conn, error)) (*outbound, error) {
	if e.Verdict != rules.Allow {
		return nil, refusedError{s.Record(e)}
	}
	flow, d := s.Open(e)
	if flow == nil {
		return nil, refusedError{d}
	}
	if d := s.Record(e); d.Verdict != rules.Allow {
		flow.Close()
		return nil, refusedError{d}
	}
	limited, cancel := context.WithTimeout(flow.Context(), dialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	conn, err := open(limited)
	if err == nil && !flow.Attach(conn) {
		err = context.Canceled
	}
	if socket.IsShortage(err) {
		err = refusedError{s.Record(e.Refused(session.ReasonLimit))}
	}
	if err != nil {
		flow.Close()
		return nil, err
	}
	flow.Admitted(e)
	return &outbound{conn, flow, e}, nil
}

// dialAny tries a name's addresses as its client would have, had the proxy not
// already told it that it was connected.
func dialAny(ctx context.Context, s *session.Session, f rules.Flow, addresses []netip.Addr) (*outbound, error) {
	addresses = addresses[:min(len(addresses), maxFallbacks)]
	out, _, err := stagger.First(ctx, len(addresses), fallbackDelay,
		func(ctx context.Context, i int) (*outbound, error) {
			attempt := f
			attempt.Address = addresses[i]
			return dial(ctx, s, attempt)
		},
		func(spare *outbound) { spare.flow.Close() })
	return out, err
}

// checkRoute asks the kernel for a route, which sends nothing.
func checkRoute(s *session.Session, e session.Event) error {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(e.Address, e.Port)))
	switch {
	case socket.IsShortage(err):
		return refusedError{s.Record(e.Refused(session.ReasonLimit))}
	case err != nil:
		return err
	}
	return conn.Close()
}

// fateOf tells a client what became of its flow, as the network would have.
func fateOf(protocol packet.Protocol, err error) packet.Fate {
	var refused refusedError
	switch {
	case errors.As(err, &refused):
		return packet.Refusal(protocol)
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return packet.Closed
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, unix.ETIMEDOUT):
		return packet.Drop
	}
	return packet.Unreachable
}
