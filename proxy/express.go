package proxy

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"postern/internal/net/socket"
	"postern/proxy/internal/opening"
	"postern/proxy/internal/relay"
)

// idleCheck is how often a server is checked for having left, while its client says nothing.
const idleCheck = time.Second

// express serves a connection's requests on one goroutine for as long as they are of
// the commonest kind: a GET, HEAD or CONNECT of HTTP/1.1, with no body and no upgrade,
// that arrived in one piece. They are judged as any other, by webConn.handle. From the
// first request of another kind, net/http and goproxy take over, at twice the cost.
type express struct {
	*webConn
	*workbench
	// server is the connection that the last request used, and serverKey where that leads.
	server    *outbound
	serverKey string
	lastReply time.Time

	// These hold an answer of postern's own, which ends the connection.
	header http.Header
	status int
	body   bytes.Buffer
	// last is set when the connection is to end, and taken when it has become a tunnel.
	last, taken bool
}

// workbench is the memory that one request needs, and that a waiting connection does not hold.
type workbench struct {
	head   bytes.Reader
	reader *bufio.Reader
	writer *bufio.Writer
}

type workbenches struct{ pool sync.Pool }

func (w *workbenches) get() *workbench {
	if bench, _ := w.pool.Get().(*workbench); bench != nil {
		return bench
	}
	return &workbench{reader: bufio.NewReaderSize(nil, 8<<10), writer: bufio.NewWriterSize(nil, 8<<10)}
}

// serveExpress reports whether it is done with the connection.
func (c *webConn) serveExpress() (done bool) {
	x := &express{webConn: c}
	defer func() {
		if recover() != nil { // as net/http does: abort is a panic, and a fault ends one connection only
			x.stream.abort()
			done, x.taken = true, false
		}
		if done && !x.taken {
			x.dropServer()
			c.end()
		}
	}()
	for !x.last && !x.taken && (len(c.read) > 0 || x.awaitRequest()) {
		if !x.serveOne() {
			x.handOver()
			return false
		}
	}
	if x.taken {
		c.stream.serve(c.read)
	}
	return true
}

func (x *express) awaitRequest() bool {
	client := x.stream.client
	for {
		err := x.stream.proxy.buffers.Read(client, func(data []byte) error {
			x.read = bytes.Clone(data)
			return nil
		})
		if !socket.IsTimeout(err) {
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
	benches := &x.stream.proxy.benches
	x.workbench = benches.get()
	r := x.takeRequest()
	if r != nil {
		x.handle(x, r)
		if x.status != 0 {
			x.sendAnswer(r)
		}
	}
	x.head.Reset(nil)
	x.reader.Reset(nil)
	x.writer.Reset(nil)
	benches.pool.Put(x.workbench)
	x.workbench = nil
	return r != nil
}

// takeRequest accepts nothing that net/http's server would refuse.
func (x *express) takeRequest() *http.Request {
	size := bytes.Index(x.read, []byte("\r\n\r\n")) + len("\r\n\r\n")
	if size < len("\r\n\r\n") || size > opening.MaxSize || !hasOneHost(x.read[:size]) {
		return nil
	}
	x.head.Reset(x.read[:size])
	x.reader.Reset(&x.head)
	r, err := http.ReadRequest(x.reader)
	if err != nil || x.head.Len()+x.reader.Buffered() > 0 || r.Proto != "HTTP/1.1" || r.Body != http.NoBody || !httpguts.ValidHostHeader(r.Host) ||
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

// hasOneHost looks at the head itself, since http.ReadRequest removes that header unchecked.
func hasOneHost(head []byte) bool {
	_, rest, _ := bytes.Cut(head, []byte("\r\nHost: "))
	host, _, _ := bytes.Cut(rest, []byte("\r\n"))
	return len(host) > 0 && httpguts.ValidHostHeader(string(host))
}

// handOver gives net/http the server too, which may have tied a login to the connection.
func (x *express) handOver() {
	_ = x.stream.client.SetReadDeadline(time.Time{})
	x.checkServer()
	if x.server != nil {
		_ = x.server.conn.SetReadDeadline(time.Time{})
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
		x.server.flow.Close()
		x.server = nil
	}
}

func (x *express) Header() http.Header {
	if x.header == nil {
		x.header = http.Header{"Date": {time.Now().UTC().Format(http.TimeFormat)}}
	}
	return x.header
}

func (x *express) WriteHeader(status int) { x.status = status }

func (x *express) Write(data []byte) (int, error) { return x.body.Write(data) }

func (x *express) sendAnswer(to *http.Request) {
	x.last = true
	x.header.Del("Connection")
	x.writer.Reset(x.stream.client)
	answer := http.Response{
		StatusCode: x.status, ProtoMajor: 1, ProtoMinor: 1, Request: to, Close: true,
		Header: x.header, ContentLength: int64(x.body.Len()), Body: io.NopCloser(&x.body),
	}
	if answer.Write(x.writer) == nil && x.writer.Flush() == nil && relay.Peek(x.stream.client) == relay.Pending {
		x.stream.linger() // closing over unread bytes sends a reset
	}
}
