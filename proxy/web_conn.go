package proxy

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"postern/internal/session"
	"postern/proxy/internal/opening"
	"postern/proxy/internal/relay"
	"postern/rules"
)

const (
	// idlePerClient bounds the servers that one client's connection keeps open.
	idlePerClient = 4
	maxReplyHead  = 4 * opening.MaxSize
)

// webConn is a stream as net/http sees it. It has upstream connections of its
// own, so nothing that a server ties to a connection is shared with another.
type webConn struct {
	net.Conn
	stream    *stream
	read      []byte
	transport *http.Transport
	// dialed is the stream's outbound socket until a request uses it. If dialedFor is set,
	// that must be a request for this host and port.
	dialed    atomic.Pointer[outbound]
	dialedFor string
	ended     sync.Once

	// inspected says that net/http sees the stream through TLS, and multiplexed that it speaks HTTP/2 there.
	inspected, multiplexed bool
	// unparsed says that bytes have come which are not yet a request.
	unparsed bool
	// stopped is called at the end of the client's bytes, once net/http no longer watches for that.
	stopped func()
}

// way is where a judged request may go.
type way struct {
	flow      rules.Flow
	addresses []netip.Addr
}

type wayKey struct{}

func newWebConn(st *stream, read []byte) *webConn {
	c := &webConn{Conn: st.client, stream: st, read: read}
	c.dialed.Store(st.out)
	st.out = nil
	c.transport = &http.Transport{
		DialContext: c.dial, DisableCompression: true, MaxIdleConns: idlePerClient,
		MaxResponseHeaderBytes: maxReplyHead, ExpectContinueTimeout: lingerTimeout,
	}
	return c
}

func (c *webConn) Read(buffer []byte) (int, error) {
	if len(c.read) == 0 {
		n, err := c.Conn.Read(buffer)
		if err != nil && c.stopped != nil {
			c.stopped()
		}
		return n, err
	}
	n := copy(buffer, c.read)
	c.read = c.read[n:]
	if len(c.read) == 0 {
		c.read = nil
	}
	return n, nil
}

func (c *webConn) CloseWrite() error { return c.stream.client.CloseWrite() }

// end is called when net/http, or whoever took the connection from it, is done.
func (c *webConn) end() {
	c.ended.Do(func() {
		c.transport.CloseIdleConnections()
		if unused := c.dialed.Swap(nil); unused != nil {
			unused.flow.Close()
		}
		c.stream.close()
	})
}

// dial does not go to the address that the transport asks for: only the way was judged.
func (c *webConn) dial(ctx context.Context, _, key string) (net.Conn, error) {
	to, _ := ctx.Value(wayKey{}).(way)
	out, err := c.open(to, key)
	if err != nil {
		return nil, err
	}
	return &countedConn{out.conn, out.flow}, nil
}

func (c *webConn) open(to way, key string) (*outbound, error) {
	if out := c.dialed.Swap(nil); out != nil {
		if c.dialedFor == "" || c.dialedFor == key && relay.Peek(out.tcp()) == relay.Silent {
			return out, nil
		}
		out.flow.Close()
	}
	if c.stream.reopen != nil {
		return c.stream.reopen()
	}
	return dialAny(c.stream.flow.Context(), c.stream.session, to.flow, to.addresses)
}

// countedConn is an outbound socket as net/http sees it.
type countedConn struct {
	net.Conn
	flow *session.Flow
}

func (c *countedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.flow.In.Add(int64(n))
	return n, err
}

func (c *countedConn) Write(data []byte) (int, error) {
	n, err := relay.Send(c.Conn, c.flow, data)
	return n, asRefusal(err)
}

func (c *countedConn) CloseWrite() error {
	tcp, _ := c.Conn.(*net.TCPConn)
	return tcp.CloseWrite()
}

func (c *countedConn) Close() error {
	c.flow.Close()
	return nil
}
