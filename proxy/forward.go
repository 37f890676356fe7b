package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/elazarl/goproxy"

	"postern/proxy/internal/relay"
)

// halfCloseDelay lets a request's last bytes go out ahead of its client's half-close.
const halfCloseDelay = 250 * time.Millisecond

// newForwarder uses none of goproxy's defaults: they read proxy variables, skip
// certificate checks and share one pool among all clients.
func newForwarder() *goproxy.ProxyHttpServer {
	forwarder := &goproxy.ProxyHttpServer{
		Logger:                 slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		KeepAcceptEncoding:     true,
		KeepDestinationHeaders: true,
	}
	forwarder.OnRequest().DoFunc(func(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		ctx.RoundTripper, _ = r.Context().Value(exchangeKey{}).(*exchange)
		return r, nil
	})
	return forwarder
}

var errUpgrade = errors.New("the server switched to a protocol other than WebSocket")

type exchangeKey struct{}

// exchange is one request on its way through goproxy. It stands on both sides
// of it, as the transport and as the response writer, to keep streams live and
// to learn of the failures that goproxy would pass off as replies.
type exchange struct {
	http.ResponseWriter
	conn    *webConn
	stopped context.CancelFunc

	upstream atomic.Pointer[countedConn]
	written  atomic.Bool
	body     io.ReadCloser
	// failed is set if no reply came, and aborted if one broke off.
	failed            error
	aborted, hijacked bool
}

// forward sends an allowed request on. It returns an error only if nothing has been written to w.
func (c *webConn) forward(w http.ResponseWriter, r *http.Request, to way) error {
	if quick, ok := w.(*express); ok {
		return quick.forward(r, to)
	}
	x := &exchange{ResponseWriter: w, conn: c}
	// net/http cancels a request when its client half-closes, and the reply is still owed then.
	ctx, cancel := context.WithCancel(c.stream.flow.Context())
	defer cancel()
	var client context.Context
	client, x.stopped = context.WithCancel(r.Context())
	defer x.stopped()
	defer context.AfterFunc(client, func() { x.watchClient(ctx, cancel) })()
	c.stream.flow.SetBusy(true)
	sending := httptrace.WithClientTrace(context.WithValue(context.WithValue(ctx, wayKey{}, to), exchangeKey{}, x), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			conn, _ := info.Conn.(*countedConn)
			x.upstream.Store(conn)
		},
		WroteRequest: func(httptrace.WroteRequestInfo) { x.written.Store(true) },
	})

	keepToWebSocket(r)
	r.Header.Del("Keep-Alive")
	r.Header.Del("Te")
	// These keep net/http from adding headers of its own.
	if r.Header["User-Agent"] == nil {
		r.Header.Set("User-Agent", "")
	}
	w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
	_ = http.NewResponseController(w).EnableFullDuplex()

	c.stream.proxy.forward.ServeHTTP(x, r.WithContext(sending))
	switch {
	case x.hijacked:
		_ = c.Close()
		c.end()
	case x.aborted:
		c.abort()
	case r.Context().Err() != nil:
		c.transport.CloseIdleConnections() // watchClient may have half-closed one
	}
	return x.failed
}

// keepToWebSocket drops any other upgrade. One to HTTP/2 would carry names that nobody reads.
func keepToWebSocket(r *http.Request) {
	if !strings.EqualFold(strings.Join(r.Header["Upgrade"], ","), "websocket") {
		r.Header.Del("Upgrade")
	}
}

// dropHopHeaders removes the headers that are about one connection, and those named in their canonical form.
func dropHopHeaders(header http.Header, more ...string) {
	for _, named := range header["Connection"] {
		for name := range strings.SplitSeq(named, ",") {
			name = strings.TrimSpace(name)
			if !strings.EqualFold(name, "Content-Length") { // that says where the message ends
				header.Del(name)
			}
		}
	}
	for _, names := range [][]string{{"Connection", "Keep-Alive", "Proxy-Connection", "Upgrade"}, more} {
		for _, name := range names {
			delete(header, name)
		}
	}
}

// watchClient runs once the client has stopped sending. The server is told just
// that, and the request is given up only when the client is known to be gone.
func (x *exchange) watchClient(ctx context.Context, cancel func()) {
	ticker := time.NewTicker(halfCloseDelay)
	defer ticker.Stop()
	for written, told := x.written.Load(), false; ; written = x.written.Load() {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if written && !told {
			told = true
			_ = x.upstream.Load().CloseWrite()
			x.conn.stream.flow.SetBusy(false)
		}
		if relay.Dead(x.conn.stream.client) {
			cancel()
			if told {
				_ = x.upstream.Load().Close() // cancelling does not reach an upgraded connection
			}
		}
	}
}

// abort resets the client, which a clean end of the connection could mislead.
func (c *webConn) abort() {
	c.stream.linger()
	c.stream.flow.Cut()
	panic(http.ErrAbortHandler)
}

// RoundTrip sends the request over one of the client's own connections.
func (x *exchange) RoundTrip(r *http.Request, _ *goproxy.ProxyCtx) (*http.Response, error) {
	reply, err := x.conn.transport.RoundTrip(r)
	switch {
	case err != nil:
	case reply.StatusCode != http.StatusSwitchingProtocols:
		dropHopHeaders(reply.Header, "Alt-Svc")
		if reply.Body != http.NoBody {
			x.body, reply.Body = reply.Body, x
		}
	case r.Header["Upgrade"] == nil || !strings.EqualFold(reply.Header.Get("Upgrade"), "websocket"):
		_ = reply.Body.Close()
		reply, err = nil, errUpgrade
	}
	x.failed = err
	return reply, err
}

func (x *exchange) Read(buffer []byte) (int, error) {
	n, err := x.body.Read(buffer)
	x.aborted = err != nil && !errors.Is(err, io.EOF)
	return n, err
}

func (x *exchange) Close() error { return x.body.Close() }

func (x *exchange) WriteHeader(status int) {
	if x.failed == nil {
		x.ResponseWriter.WriteHeader(status)
	}
}

// Write flushes at once, whatever the reply's type and length.
func (x *exchange) Write(data []byte) (int, error) {
	if x.failed != nil {
		return len(data), nil
	}
	n, err := x.ResponseWriter.Write(data)
	if err == nil {
		err = http.NewResponseController(x.ResponseWriter).Flush()
	}
	return n, err
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(x.ResponseWriter).Hijack()
	x.hijacked = err == nil
	if x.hijacked {
		x.conn.stopped = x.stopped
	}
	return conn, buffered, err
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }
