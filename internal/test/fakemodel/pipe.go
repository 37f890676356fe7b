package fakemodel

import (
	"context"
	"net"
	"net/http"
	"time"
)

// Transport reaches the model in memory, whatever the URL.
func (m *Model) Transport() http.RoundTripper { return InMemory(m) }

// InMemory speaks real HTTP to a handler over pipes, so a test needs no socket.
func InMemory(handler http.Handler) http.RoundTripper {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		_ = (&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(&oneConnection{far})
		return near, nil
	}}
}

// oneConnection is a listener that is closed after its first connection.
type oneConnection struct{ conn net.Conn }

func (l *oneConnection) Accept() (conn net.Conn, err error) {
	conn, l.conn = l.conn, nil
	if conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
