package proxy

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"postern/internal/net/socket"
	"postern/proxy/internal/relay"
)

const (
	// freshFor is how long after its reply a server is taken to have said nothing more.
	freshFor = 20 * time.Millisecond
	// maxInterim bounds the 1xx replies before the real one.
	maxInterim = 5
)

var (
	errLongHead   = errors.New("malformed reply: its head does not end")
	errClientGone = errors.New("the client has gone")
)

// forward is webConn.forward for an express request.
func (x *express) forward(r *http.Request, to way) error {
	dropHopHeaders(r.Header, "Te", "Proxy-Authenticate", "Proxy-Authorization")
	if r.Header["User-Agent"] == nil {
		r.Header["User-Agent"] = []string{""} // or net/http would add its own
	}
	key := net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), "80"))
	if key != x.serverKey {
		x.dropServer()
	} else if time.Since(x.lastReply) > freshFor {
		x.checkServer()
	}
	for {
		stale := x.server != nil || x.dialed.Load() != nil
		if x.server == nil {
			out, err := x.open(to, key)
			if err != nil {
				return err
			}
			x.server, x.serverKey = out, key
			_ = out.conn.SetReadDeadline(time.Now().Add(halfCloseDelay))
			_ = x.stream.client.SetReadDeadline(time.Now().Add(idleCheck))
		}
		source := &replySource{express: x, room: maxReplyHead}
		reply, err := x.ask(r, source) //nolint:bodyclose // closing would wait for the rest of a broken reply
		if err == nil {
			source.room = math.MaxInt64
			x.passOn(reply, source)
			return nil
		}
		// A server may close a connection that has waited, and these methods are safe to repeat.
		x.dropServer()
		if !stale || source.room < maxReplyHead || errors.As(err, new(refusedError)) || errors.Is(err, errClientGone) {
			return err
		}
	}
}

func (x *express) ask(r *http.Request, source *replySource) (*http.Response, error) {
	x.writer.Reset(&countedConn{x.server.conn, x.server.flow})
	if err := errors.Join(r.Write(x.writer), x.writer.Flush()); err != nil {
		return nil, err
	}
	x.writer.Reset(x.stream.client)
	x.reader.Reset(source)
	for range maxInterim {
		if _, err := x.reader.Peek(1); err != nil {
			return nil, err
		}
		switch reply, err := http.ReadResponse(x.reader, r); {
		case err != nil:
			return nil, err
		case reply.StatusCode == http.StatusSwitchingProtocols:
			return nil, errUpgrade
		case reply.StatusCode < http.StatusContinue:
			return nil, errors.New("malformed status code")
		case reply.StatusCode >= http.StatusOK:
			return reply, nil
		}
	}
	return nil, errLongHead
}

// passOn frames the reply anew, so that the client finds its end just where postern did.
func (x *express) passOn(reply *http.Response, source *replySource) {
	dropHopHeaders(reply.Header, "Alt-Svc")
	chunked, body := reply.Body != http.NoBody && reply.ContentLength < 0, io.Writer(x.writer)
	if chunked {
		reply.Header["Transfer-Encoding"], body = []string{"chunked"}, httputil.NewChunkedWriter(x.writer)
		for name := range reply.Trailer {
			reply.Header.Add("Trailer", name)
		}
	}
	if x.last {
		reply.Header["Connection"] = []string{"close"}
	}
	// The writer keeps its first error for Flush.
	_, _ = x.writer.WriteString("HTTP/1.1 " + reply.Status[:3] + " " + http.StatusText(reply.StatusCode) + "\r\n")
	_ = reply.Header.Write(x.writer)
	_, _ = x.writer.WriteString("\r\n")
	buffers := &x.stream.proxy.buffers
	buffer := buffers.Get()
	_, err := io.CopyBuffer(struct{ io.Writer }{body}, struct{ io.Reader }{reply.Body}, buffer)
	buffers.Put(buffer)
	if err == nil && chunked {
		_, _ = x.writer.WriteString("0\r\n")
		_ = reply.Trailer.Write(x.writer)
		_, _ = x.writer.WriteString("\r\n")
	}
	if errors.Join(err, x.writer.Flush()) != nil {
		x.abort()
	}
	x.lastReply = time.Now()
	if reply.Close || source.halfClosed || x.reader.Buffered() > 0 {
		x.dropServer()
	}
}

// replySource reads from the server. Before it waits, it sends the client what there is,
// and while it waits, it watches the client as exchange.watchClient does.
type replySource struct {
	*express
	room       int64
	halfClosed bool
}

func (s *replySource) Read(buffer []byte) (int, error) {
	if s.room <= 0 {
		return 0, errLongHead
	}
	if err := s.writer.Flush(); err != nil {
		return 0, err
	}
	for {
		n, err := s.server.conn.Read(buffer)
		s.room -= int64(n)
		if !socket.IsTimeout(err) {
			s.server.flow.In.Add(int64(n))
			return n, err
		}
		client := s.stream.client
		if relay.Dead(client) {
			return 0, errClientGone
		}
		if !s.halfClosed && len(s.read) == 0 && relay.Peek(client) == relay.Ended {
			s.halfClosed = true
			_ = s.server.tcp().CloseWrite()
			s.stream.flow.SetBusy(false)
		}
		_ = s.server.conn.SetReadDeadline(time.Now().Add(halfCloseDelay))
	}
}
