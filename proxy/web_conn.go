package proxy

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"postern/proxy/internal/opening"
	"postern/proxy/internal/relay"
)

const (
	// idlePerClient bounds the servers that one client's connection keeps open.
	idlePerClient = 4
	maxReplyHead  = 4 * opening.MaxSize
)

// webConn is a stream that carries HTTP requests. It has upstream connections of its
// own, so nothing that a server ties to a connection is shared with another.
type webConn struct {
	// replayed is the client's connection, or TLS over it.
	replayed
	stream *stream
	// decrypted is what take reads into, if the stream is inspected.
	decrypted []byte
	// transport is set when net/http takes the connection over.
	transport *http.Transport
	// dialed is the stream's outbound socket until a request uses it. If dialedFor is set,
	// that must be a request for this host and port.
	dialed    atomic.Pointer[outbound]
	dialedFor string
	located   located
	ended     sync.Once
	// inspected says that the stream is seen through TLS, offeredHTTP2 that
	// the client could speak HTTP/2 there, and multiplexed that it does.
	inspected, offeredHTTP2, multiplexed bool
	// unparsed says that bytes have come which are not yet a request.
	unparsed bool
	// next is set once a request has taken the connection over, and is what remains to be done with it.
	next func()
}

func newWebConn(st *stream, read []byte) *webConn {
	c := &webConn{replayed: replayed{st.client, read}, stream: st}
	c.dialed.Store(st.out)
	st.out = nil
	return c
}

// serve takes a stream of HTTP/1 over.
func (c *webConn) serve() {
	switch {
	case !c.serveExpress():
		c.handOver(c)
	case c.next != nil:
		c.next()
	}
}

// handOver gives net/http the client's connection: c itself or, for HTTP/2, its TLS.
func (c *webConn) handOver(client net.Conn) {
	c.transport = &http.Transport{
		DialContext: c.dial, DialTLSContext: c.dial, DisableCompression: true, MaxIdleConns: idlePerClient,
		MaxResponseHeaderBytes: maxReplyHead, ExpectContinueTimeout: lingerTimeout, ForceAttemptHTTP2: c.offeredHTTP2,
	}
	if c.multiplexed {
		c.transport.MaxIdleConns, c.transport.MaxIdleConnsPerHost = 0, maxStreams
	}
	c.stream.proxy.web.conns <- client
}

// replayed is a connection of which some bytes have been read and not yet used.
type replayed struct {
	net.Conn
	read []byte
}

func (c *replayed) Read(buffer []byte) (int, error) {
	if len(c.read) == 0 {
		return c.Conn.Read(buffer)
	}
	n := copy(buffer, c.read)
	c.read = c.read[n:]
	if len(c.read) == 0 {
		c.read = nil
	}
	return n, nil
}

func (c *replayed) CloseWrite() error {
	conn, _ := c.Conn.(halfCloser)
	return conn.CloseWrite()
}

// abort resets the client, which a clean end of the connection could mislead.
func (c *webConn) abort() {
	c.stream.linger()
	c.stream.flow.Cut()
}

// end is called when the last request is done.
func (c *webConn) end() {
	c.ended.Do(func() {
		c.closeServers()
		c.stream.close()
	})
}

func (c *webConn) closeServers() {
	if c.transport != nil {
		c.transport.CloseIdleConnections()
	}
	if unused := c.dialed.Swap(nil); unused != nil {
		unused.flow.Close()
	}
}

// dial does not go to the address that the transport asks for, but where the request's plan leads.
func (c *webConn) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	r := requestOf(ctx)
	defer c.stream.session.Recover(&r.plan.Flow, func() { err = errFault })
	out, err := c.open(r)
	if err != nil {
		return nil, err
	}
	return out.forHTTP(), nil
}

// open gives a request a connection to its server that no other request has. It is
// the only way on, so a request that needs a verified server, as a secret does, gets no other.
func (c *webConn) open(r *request) (*outbound, error) {
	if r.verified != "" {
		return c.openVerified(r)
	}
	return c.openSocket(r)
}

func (c *webConn) openSocket(r *request) (*outbound, error) {
	plan := r.connectionPlan()
	if out := c.dialed.Swap(nil); out != nil {
		if c.dialedFor == "" || c.dialedFor == r.URL.Host && relay.Peek(out.tcp()) == relay.Silent {
			out.flow.Judged(plan)
			return out, nil
		}
		out.flow.Close()
	}
	out, _, err := c.stream.dial(plan)
	return out, err
}
