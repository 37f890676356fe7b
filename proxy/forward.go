package proxy

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"time"
)

// halfCloseDelay lets a request's last bytes go out ahead of its client's half-close.
const halfCloseDelay = 250 * time.Millisecond

// general is the exchange for any request of HTTP/1 or HTTP/2, by way of net/http's server and transport.
type general struct {
	conn *webConn
	w    http.ResponseWriter
	// stopWatching is set once the request is sent.
	stopWatching func() bool

	// mu keeps an interim reply, which the transport's goroutine delivers, apart from what follows it.
	mu       sync.Mutex
	answered bool
	server   net.Conn
}

type requestKey struct{}

func requestOf(ctx context.Context) *request {
	r, _ := ctx.Value(requestKey{}).(*request)
	return r
}

func (c *webConn) serveGeneral(w http.ResponseWriter, r *http.Request) {
	x := &general{conn: c, w: w}
	_ = http.NewResponseController(w).EnableFullDuplex()
	whole := c.serveRequest(x, r)
	if x.stopWatching != nil && !x.stopWatching() && !c.multiplexed {
		c.transport.CloseIdleConnections() // watchClient may have half-closed one
	}
	if c.multiplexed {
		if !whole {
			panic(http.ErrAbortHandler) // which resets the one stream
		}
		return
	}
	if !whole {
		c.abort()
	}
	if c.next != nil {
		c.stream.spawn(c.next)
	}
}

func (x *general) send(r *request) (*http.Response, error) {
	st, written := x.conn.stream, make(chan struct{})
	wrote := sync.OnceFunc(func() { close(written) })
	st.flow.SetBusy(true)
	if r.ContentLength < 0 && r.Trailer == nil {
		r.Trailer = http.Header{} // for those that come unannounced
	}
	// net/http cancels a request when its client half-closes, and the reply is still owed then.
	x.stopWatching = context.AfterFunc(r.Context(), func() { x.watchClient(r, written) })
	out := r.WithContext(httptrace.WithClientTrace(context.WithValue(r.flow.Context(), requestKey{}, r), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			x.mu.Lock()
			defer x.mu.Unlock()
			x.server = info.Conn
		},
		WroteRequest: func(httptrace.WroteRequestInfo) { wrote() },
		Got1xxResponse: func(status int, header textproto.MIMEHeader) (err error) {
			defer st.session.Recover(&r.plan.Flow, func() { err = errFault })
			x.mu.Lock()
			defer x.mu.Unlock()
			if x.answered {
				return nil
			}
			return r.interim(status, http.Header(header))
		},
	}))
	out.RequestURI, out.Close, out.Body = "", false, nil
	if len(r.Trailer) > 0 { // HTTP/1.1 has them only in chunks
		out.ContentLength = -1
	}
	if body := r.whileLive(r.Body); out.ContentLength != 0 {
		out.Body = readCloser{readerFunc(func(buffer []byte) (n int, err error) {
			defer st.session.Recover(&r.plan.Flow, func() { err = errFault })
			return body.Read(buffer)
		}), r.Body}
	}

	reply, err := x.conn.transport.RoundTrip(out)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.answered = true
	if err == nil && reply.ContentLength < 0 && reply.StatusCode != http.StatusSwitchingProtocols {
		// A server that is hung up on may still end its reply, which must not pass for a whole one.
		reply.Body = readCloser{r.whileLive(reply.Body), reply.Body}
	}
	return reply, err
}

// watchClient runs once the client has stopped sending. What it sent before is still delivered, as it would have been.
func (x *general) watchClient(r *request, written <-chan struct{}) {
	over := r.flow.Context().Done()
	select {
	case <-over:
		return
	case <-written:
	}
	select {
	case <-over:
		return
	case <-time.After(halfCloseDelay):
	}
	if x.conn.multiplexed { // it has reset the stream
		r.flow.Cut()
		return
	}
	x.mu.Lock()
	server, _ := x.server.(halfCloser)
	x.mu.Unlock()
	if inTLS, ok := server.(*tls.Conn); !ok || inTLS.ConnectionState().NegotiatedProtocol != protocolHTTP2 {
		_ = server.CloseWrite()
	}
	r.awaitDeath()
}

func (x *general) deliver(reply *http.Response) error {
	header := x.w.Header()
	maps.Copy(header, reply.Header)
	if reply.StatusCode < http.StatusOK {
		x.w.WriteHeader(reply.StatusCode)
		clear(header)
		return nil
	}
	defer reply.Body.Close()
	for _, name := range []string{"Content-Type", "Date"} {
		header[name] = reply.Header[name] // a nil one keeps net/http from adding its own
	}
	if len(reply.Trailer) > 0 {
		header.Del("Content-Length")
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(reply.Trailer)), ", "))
	}
	x.w.WriteHeader(reply.StatusCode)

	// A stream's head does not wait for its first event.
	if reply.ContentLength < 0 {
		if _, err := x.Write(nil); err != nil {
			return err
		}
	}
	if err := x.conn.stream.proxy.buffers.Pour(x, reply.Body); err != nil {
		return err
	}
	for name, values := range reply.Trailer {
		delete(header, name)
		header[http.TrailerPrefix+name] = values
	}
	return nil
}

// Write flushes at once, whatever the reply's type and length.
func (x *general) Write(data []byte) (n int, err error) {
	if len(data) > 0 {
		n, err = x.w.Write(data)
	}
	if err == nil {
		err = http.NewResponseController(x.w).Flush()
	}
	return n, err
}

func (x *general) takeOver() (net.Conn, []byte, error) {
	client, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	read, _ := buffered.Peek(buffered.Reader.Buffered())
	read, x.conn.read = slices.Concat(read, x.conn.read), nil
	return client, read, nil
}
