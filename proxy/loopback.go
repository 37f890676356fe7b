package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"postern/internal/judge"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/rules"
)

// ServeLoopback joins a listener on one namespace's loopback to a port on
// another's, and to nothing else. way is HostPort or Published, and flagged says that a
// flag opened the port. The proxy closes the listener.
func (p *Proxy) ServeLoopback(listener *net.TCPListener, to socket.Namespace, port uint16, s *session.Session, way judge.Way, flagged bool) {
	at := netip.AddrPortFrom(endpoint(listener.Addr()).Addr(), port)
	q := judge.Question{Way: way, Flagged: flagged, Address: at.Addr(), Port: at.Port(), Protocol: rules.TCP}
	// Servers that listen on "localhost" take either family, and clients guess.
	other := netip.IPv6Loopback()
	if at.Addr().Is6() {
		other = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	connect := func(ctx context.Context, _ *rules.Policy, _ judge.Plan) (net.Conn, error) {
		conn, err := to.Dial(ctx, unix.SOCK_STREAM, 0, at)
		if err != nil && !errors.Is(err, ctx.Err()) {
			return to.Dial(ctx, unix.SOCK_STREAM, 0, netip.AddrPortFrom(other, at.Port()))
		}
		return conn, err
	}
	p.accept(listener, func(conn *net.TCPConn) {
		q := q
		if way == judge.HostPort {
			q.From = socketOf(conn)
		}
		st := p.newStream(conn, s, s.Judge(q), connect)
		if st == nil {
			return
		}
		st.spawn(func() {
			if st.reach() == nil {
				st.serve(nil)
				return
			}
			st.abort()
			st.close()
		})
	})
}
