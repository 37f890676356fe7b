package proxy

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"time"

	"postern/internal/net/socket"
	"postern/proxy/internal/relay"
)

// maxInterim bounds the 1xx replies before the real one.
const maxInterim = 5

var (
	errLongHead   = errors.New("malformed reply: its head does not end")
	errClientGone = errors.New("the client has gone")
)

func (x *express) send(r *request) (*http.Response, error) {
	if r.URL.Host != x.serverKey {
		x.dropServer()
	}
	x.checkServer()
	for {
		stale := x.server != nil || x.dialed.Load() != nil
		if x.server == nil {
			out, err := x.open(r)
			if err != nil {
				return nil, err
			}
			x.server, x.serverKey, x.halfClosed = out, r.URL.Host, false
			_ = out.SetReadDeadline(time.Now().Add(halfCloseDelay))
			_ = x.stream.client.SetReadDeadline(time.Now().Add(idleCheck))
		}
		x.room, x.asking = maxReplyHead, r.flow
		r.flow.OnEnd(x.server.flow.Cut)
		if over := r.flow.Context().Err(); over != nil { // which would cut the server too late
			return nil, over
		}
		reply, err := x.ask(r)
		if err == nil {
			x.room = math.MaxInt64
			return reply, nil
		}
		x.dropServer()
		// A server may close a connection that has waited, and these methods are safe to repeat.
		if !stale || x.room < maxReplyHead || errors.As(err, new(refusedError)) || errors.Is(err, errClientGone) || r.flow.Context().Err() != nil {
			return nil, err
		}
	}
}

func (x *express) ask(r *request) (*http.Response, error) {
	x.writer.Reset(x.server.forHTTP())
	r.Close = false
	err := errors.Join(r.Write(x.writer), x.writer.Flush())
	x.writer.Reset(x.Conn)
	x.stream.yield() // the reply may then be there, which saves a read that finds nothing
	x.reader.Reset(readerFunc(x.readReply))
	for interim := 0; err == nil && interim < maxInterim; interim++ {
		if _, err := x.reader.Peek(1); err != nil {
			return nil, err
		}
		reply, unreadable := http.ReadResponse(x.reader, r.Request)
		switch {
		case unreadable != nil:
			return nil, unreadable
		case reply.StatusCode == http.StatusSwitchingProtocols:
			return nil, errUpgrade
		case reply.StatusCode < http.StatusContinue:
			return nil, errors.New("malformed status code")
		case reply.StatusCode >= http.StatusOK:
			return reply, nil
		}
		err = r.interim(reply.StatusCode, reply.Header)
	}
	return nil, cmp.Or(err, errLongHead)
}

// deliver frames a reply anew, so that the client finds its end just where postern did.
func (x *express) deliver(reply *http.Response) error {
	if reply.StatusCode < http.StatusOK {
		writeHead(x.writer, reply)
		return nil
	}
	chunked, body := reply.Body != http.NoBody && reply.ContentLength < 0, io.Writer(x.writer)
	if chunked {
		reply.Header["Transfer-Encoding"], body = []string{"chunked"}, httputil.NewChunkedWriter(x.writer)
		for name := range reply.Trailer {
			reply.Header.Add("Trailer", name)
		}
	}
	own := reply.Header["Connection"] != nil // only a reply of postern's has that header
	x.last = x.last || own
	if x.last {
		reply.Header["Connection"] = []string{"close"}
	}
	writeHead(x.writer, reply)
	err := x.stream.proxy.buffers.Pour(body, reply.Body)
	if err == nil && chunked {
		_, _ = x.writer.WriteString("0\r\n")
		_ = reply.Trailer.Write(x.writer)
		_, _ = x.writer.WriteString("\r\n")
	}
	if err := errors.Join(err, x.writer.Flush()); err != nil {
		return err
	}

	if own && relay.Peek(x.stream.client) == relay.Pending {
		x.stream.linger() // closing over unread bytes sends a reset
	}
	if own || !x.asking.Spare() || reply.Close || x.halfClosed || x.reader.Buffered() > 0 || x.tlsHoldsMore() {
		x.dropServer()
	}
	return nil
}

// tlsHoldsMore reports whether the server's TLS, if it has any, has read past the end of the reply.
func (x *express) tlsHoldsMore() bool {
	if x.server.verified == nil {
		return false
	}
	_ = x.server.SetReadDeadline(time.Unix(1, 0)) // so that TLS gives only what it holds
	n, err := x.server.verified.Read(make([]byte, 1))
	_ = x.server.SetReadDeadline(time.Now().Add(halfCloseDelay))
	return n > 0 || !socket.IsTimeout(err)
}

// readReply reads from the server. Before it waits, it sends the client what there is,
// and while it waits, it watches the client as general.watchClient does.
func (x *express) readReply(buffer []byte) (int, error) {
	if x.room <= 0 {
		return 0, errLongHead
	}
	if err := x.writer.Flush(); err != nil {
		return 0, err
	}
	for {
		n, err := x.server.forHTTP().Read(buffer)
		x.room -= int64(n)
		if !socket.IsTimeout(err) {
			return n, err
		} else if n > 0 {
			return n, nil
		}
		client := x.stream.client
		if relay.Dead(client) {
			return 0, errClientGone
		}
		if !x.halfClosed && x.clientEnded() {
			x.halfClosed = true
			server, _ := x.server.forHTTP().(halfCloser)
			_ = server.CloseWrite()
			x.stream.flow.SetBusy(false)
		}
		_ = x.server.SetReadDeadline(time.Now().Add(halfCloseDelay))
	}
}

// clientEnded reads what there is, since in TLS the end is a message like any other.
func (x *express) clientEnded() bool {
	if len(x.read) > 0 {
		return false
	}
	_ = x.SetReadDeadline(time.Now().Add(time.Millisecond))
	var err error
	x.read, err = x.take()
	return len(x.read) == 0 && !socket.IsTimeout(err)
}
