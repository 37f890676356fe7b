package proxy

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"

	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/proxy/internal/opening"
	"postern/proxy/internal/relay"
)

// idleCheck is how often a server is checked for having left, while its client says nothing.
const idleCheck = time.Second

// express serves a connection's requests on one goroutine for as long as they are of
// the commonest kind: a GET, HEAD or CONNECT of HTTP/1.1, with no body and no upgrade,
// that arrived in one piece. It skips parsing work, and no step of serveRequest. From the
// first request of another kind, net/http takes over, at twice the cost.
type express struct {
	*webConn
	*headBuffers
	// server is the connection that the last request used, and serverKey where that leads.
	server    *outbound
	serverKey string
	// asking is the latest request that was sent. Its end cuts the server, unless its reply was whole.
	asking *session.Flow
	// halfClosed says that the server was told of the client's half-close, and last that the connection is to end.
	halfClosed, last bool
	// room is how much more of a reply's head may be read.
	room int64
}

// headBuffers is the memory that one request needs, and that a waiting connection does not hold.
type headBuffers struct {
	head   bytes.Reader
	reader *bufio.Reader
	writer *bufio.Writer
}

// serveExpress reports whether it is done with the connection.
func (c *webConn) serveExpress() (done bool) {
	x := &express{webConn: c}
	defer c.stream.session.Recover(&c.stream.plan.Flow, func() {
		c.stream.abort()
		x.end()
		done, c.next = true, nil
	})
	for !x.last && c.next == nil && (len(c.read) > 0 || x.awaitRequest()) {
		if !x.serveOne() {
			x.leaveServer()
			return false
		}
	}
	if c.next == nil {
		x.end()
	}
	return true
}

func (x *express) end() {
	x.dropServer()
	if x.inspected {
		_ = x.Close() // which says so in TLS
	}
	x.webConn.end()
}

// take waits for the client's next bytes. With no error, there are none only at their end.
func (c *webConn) take() ([]byte, error) {
	if !c.inspected {
		return c.stream.proxy.buffers.Take(c.stream.client)
	}
	if c.decrypted == nil {
		c.decrypted = make([]byte, 4<<10)
	}
	n, err := c.Conn.Read(c.decrypted)
	return c.decrypted[:n], err
}

func (x *express) awaitRequest() bool {
	client := x.stream.client
	for {
		var err error
		x.read, err = x.take()
		if len(x.read) > 0 || !socket.IsTimeout(err) {
			return len(x.read) > 0
		}
		var deadline time.Time
		x.checkServer()
		if x.server != nil {
			deadline = time.Now().Add(idleCheck)
		}
		_ = client.SetReadDeadline(deadline)
	}
}

// serveOne reports false, and has done nothing, if the next request is not an express one.
func (x *express) serveOne() bool {
	pool := &x.stream.proxy.heads
	x.headBuffers, _ = pool.Get().(*headBuffers)
	if x.headBuffers == nil {
		x.headBuffers = &headBuffers{reader: bufio.NewReaderSize(nil, 8<<10), writer: bufio.NewWriterSize(nil, 8<<10)}
	}
	r := x.takeRequest()
	if r != nil {
		x.writer.Reset(x.Conn)
		if !x.serveRequest(x, r) {
			x.last = true
			x.abort()
		}
	}
	x.head.Reset(nil)
	x.reader.Reset(nil)
	x.writer.Reset(nil)
	pool.Put(x.headBuffers)
	x.headBuffers = nil
	return r != nil
}

// takeRequest accepts nothing that net/http's server would refuse.
func (x *express) takeRequest() *http.Request {
	size := bytes.Index(x.read, []byte("\r\n\r\n")) + len("\r\n\r\n")
	if size < len("\r\n\r\n") || size > opening.MaxSize || !hasValidHost(x.read[:size]) {
		return nil
	}
	x.head.Reset(x.read[:size])
	x.reader.Reset(&x.head)
	r, err := http.ReadRequest(x.reader)
	if err != nil || x.head.Len()+x.reader.Buffered() > 0 || r.Proto != "HTTP/1.1" || r.Body != http.NoBody || !httpguts.ValidHostHeader(r.Host) || r.URL.Scheme == "https" ||
		r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodConnect {
		return nil
	}
	for name := range r.Header {
		if name == "Upgrade" || name == "Expect" || name == "Content-Length" || !httpguts.ValidHeaderFieldName(name) {
			return nil
		}
	}
	x.read, x.last = x.read[size:], r.Close
	return r
}

// hasValidHost looks at the head itself, since http.ReadRequest refuses a second Host, but removes the first unchecked.
func hasValidHost(head []byte) bool {
	_, rest, _ := bytes.Cut(head, []byte("\r\nHost: "))
	host, _, _ := bytes.Cut(rest, []byte("\r\n"))
	return len(host) > 0 && httpguts.ValidHostHeader(string(host))
}

// leaveServer leaves net/http the server too, which may have tied a login to the connection.
func (x *express) leaveServer() {
	_ = x.stream.client.SetReadDeadline(time.Time{})
	x.checkServer()
	if x.server != nil {
		_ = x.server.SetReadDeadline(time.Time{})
		x.dialedFor = x.serverKey
		x.dialed.Store(x.server)
	}
}

// checkServer drops a server that has closed, or has spoken out of turn.
func (x *express) checkServer() {
	if x.server != nil && relay.Peek(x.server.tcp()) != relay.Silent {
		x.dropServer()
	}
}

func (x *express) dropServer() {
	if x.server != nil {
		if x.server.verified != nil && x.server.flow.Context().Err() == nil {
			_ = x.server.verified.Close() // which says so in TLS
		}
		x.server.flow.Close()
		x.server = nil
	}
}

func (x *express) takeOver() (net.Conn, []byte, error) {
	x.dropServer()
	return x.webConn, x.read, x.SetReadDeadline(time.Time{})
}
