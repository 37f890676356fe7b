package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"

	"golang.org/x/sys/unix"

	"postern/internal/audit"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/rules"
)

// ServeLoopback joins a listener on one namespace's loopback to the same port on
// another's, and to nothing else. grant is what each flow is audited as. The
// proxy closes the listener.
func (p *Proxy) ServeLoopback(listener *net.TCPListener, to socket.Namespace, s *session.Session, grant rules.Decision) {
	at := endpoint(listener.Addr())
	e := session.Event{Kind: audit.Flow, Flow: rules.Flow{Address: at.Addr(), Port: at.Port(), Protocol: rules.TCP}, Decision: grant}
	// Servers that listen on "localhost" take either family, and clients guess.
	other := netip.IPv6Loopback()
	if at.Addr().Is6() {
		other = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	open := func(ctx context.Context) (net.Conn, error) {
		conn, err := to.Dial(ctx, unix.SOCK_STREAM, 0, at)
		if err != nil && !errors.Is(err, ctx.Err()) {
			return to.Dial(ctx, unix.SOCK_STREAM, 0, netip.AddrPortFrom(other, at.Port()))
		}
		return conn, err
	}
	p.loops.Accept(listener, func(conn *net.TCPConn) {
		st := p.accept(conn, s, e)
		if st == nil {
			return
		}
		reopen := func() (*outbound, error) { return connect(st.flow.Context(), s, e, open) }
		p.workers.Go(func() {
			if grant.Inspect == rules.InspectAll {
				st.naming, st.reopen = nameRequired, reopen
				st.serve(nil)
				return
			}
			var err error
			if st.out, err = reopen(); err == nil {
				st.serve(nil)
				return
			}
			st.abort()
			st.close()
		})
	})
}

func (c *webConn) handleLoopback(w http.ResponseWriter, r *http.Request) {
	st := c.stream
	e := judgeRequest(r, st.judged, func(f rules.Flow) session.Event {
		return session.Event{Flow: f, Decision: st.session.Policy().DecideHostPort(f)}
	})
	if c.record(w, r, e) {
		r.URL.Scheme, r.URL.Host = "http", netip.AddrPortFrom(e.Address, e.Port).String()
		c.pass(w, r, e, way{})
	}
}
