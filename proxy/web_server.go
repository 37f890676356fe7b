package proxy

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"postern/internal/audit"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/proxy/internal/opening"
)

// webServer parses the requests of every stream that turns out to be HTTP. It is
// its own listener.
type webServer struct {
	server  http.Server
	conns   chan net.Conn
	closed  chan struct{}
	stopped sync.WaitGroup
}

type webConnKey struct{}

func startWebServer() *webServer {
	w := &webServer{conns: make(chan net.Conn), closed: make(chan struct{})}
	w.server = http.Server{
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			c, _ := r.Context().Value(webConnKey{}).(*webConn)
			if !c.multiplexed {
				c.unparsed = false
			}
			c.serveGeneral(rw, r)
		}),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, webConnKey{}, webConnOf(conn))
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			// net/http answers a malformed request by itself, and this is the only trace of it.
			switch c := webConnOf(conn); {
			case state == http.StateActive && !c.multiplexed:
				c.unparsed = true
			case state == http.StateClosed:
				if c.unparsed {
					c.stream.session.Record(session.Refusal(audit.HTTP, c.stream.plan.Flow, reason.Malformed))
				}
				c.end()
			}
		},
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ReadHeaderTimeout:            openingTimeout,
		MaxHeaderBytes:               opening.MaxSize,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	w.stopped.Go(func() { _ = w.server.Serve(w) })
	return w
}

func webConnOf(conn net.Conn) *webConn {
	if inspected, ok := conn.(*tls.Conn); ok {
		under, _ := inspected.NetConn().(*underTLS)
		return under.over
	}
	c, _ := conn.(*webConn)
	return c
}

func (w *webServer) close() {
	_ = w.Close()
	w.stopped.Wait()
}

func (w *webServer) Accept() (net.Conn, error) {
	select {
	case conn := <-w.conns:
		return conn, nil
	case <-w.closed:
		return nil, net.ErrClosed
	}
}

func (w *webServer) Close() error {
	select {
	case <-w.closed:
	default:
		close(w.closed)
	}
	return nil
}

func (w *webServer) Addr() net.Addr { return new(net.TCPAddr) }
