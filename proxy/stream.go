package proxy

import (
	"errors"
	"io"
	"net"
	"time"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/proxy/internal/opening"
	"postern/proxy/internal/relay"
	"postern/rules"
)

const (
	// openingTimeout bounds the wait for a ClientHello or a request's headers.
	openingTimeout = 60 * time.Second
	// unsurePatience is how long bytes that might not be HTTP are held back.
	unsurePatience = 200 * time.Millisecond
	// lingerTimeout is how long a client has to take its last bytes before a reset.
	lingerTimeout = time.Second
	// deadCheck is how often a client that has half-closed is checked for life.
	deadCheck = 5 * time.Second

	alertAccessDenied = "\x15\x03\x03\x00\x02\x02\x31"
)

// stream is a client's TCP connection. One goroutine at a time drives it.
type stream struct {
	proxy   *Proxy
	session *session.Session
	key     tuple // of a transparent stream
	client  *net.TCPConn
	flow    *session.Flow // the client's side

	judged session.Event
	naming naming
	// target is the name that a CONNECT asked for. No other may be stated inside.
	target rules.Name

	out *outbound
	// reopen is set for a stream to a host port whose requests are judged.
	reopen func() (*outbound, error)
	// replies is set while bytes are copied from out to the client, and closed when that ends.
	replies chan struct{}
}

func (st *stream) attach(conn *net.TCPConn) bool {
	st.client = conn
	if !st.flow.AttachClient(conn) {
		st.close()
		return false
	}
	return true
}

func (st *stream) close() {
	if st.out != nil {
		st.out.flow.Close()
	}
	st.flow.Close()
	if st.key.protocol == packet.TCP && st.client != nil {
		st.proxy.recent.Add(st.key, struct{}{})
	}
}

func (st *stream) abort() {
	if st.out != nil {
		st.out.flow.Cut()
	}
	st.flow.Cut()
}

// serve has the stream carried to its end. first holds what was read from the client already.
func (st *stream) serve(first []byte) {
	if st.out != nil {
		st.startReplies() // a server that speaks first is not kept waiting
	}
	if st.naming != nameUnread {
		kind, serverName, rest, err := st.readOpening(first)
		if err == nil && kind == opening.HTTP {
			st.stopReplies()
			st.proxy.web.serve(st, rest)
			return
		}
		var e session.Event
		if err == nil {
			e = st.judgeOpening(kind, serverName)
		}
		if kind == opening.TLS && e.Verdict == rules.Allow && e.Inspect != rules.InspectNone {
			st.inspect(e, rest)
			return
		}
		first = rest
		if err != nil || !st.admit(kind, e) {
			st.abort()
			st.finish()
			return
		}
	}
	// A new goroutine's stack is small, and this may be a long wait.
	err := st.send(first)
	st.proxy.workers.Go(func() {
		st.sendRequests(err)
		st.finish()
	})
}

func (st *stream) finish() {
	st.flow.SetBusy(false)
	for waiting := st.replies != nil; waiting; {
		select {
		case <-st.replies:
			waiting = false
		case <-time.After(deadCheck):
			if relay.Dead(st.client) {
				st.abort()
			}
		}
	}
	st.close()
}

// readOpening reads until it is clear what the client speaks, and returns the
// bytes that it has not passed on.
func (st *stream) readOpening(data []byte) (kind opening.Kind, serverName string, unsent []byte, err error) {
	defer func() { _ = st.client.SetReadDeadline(time.Time{}) }()
	sent, limit := 0, time.Time{}
	// strict says that no byte may be passed on unread.
	strict := st.out == nil || st.judged.Inspect == rules.InspectAll
	for {
		kind, serverName = opening.Classify(data)
		if sent > 0 && (kind == opening.HTTP || kind == opening.Partial) {
			kind = opening.Malformed // dawdling must not get a request past its check
		}
		if kind != opening.Unsure && kind != opening.Partial {
			return kind, serverName, data[sent:], nil
		}
		if limit.IsZero() && (strict || kind == opening.Partial) {
			limit = time.Now().Add(openingTimeout)
		}
		deadline := limit
		if limit.IsZero() && sent < len(data) {
			deadline = time.Now().Add(unsurePatience)
		}
		_ = st.client.SetReadDeadline(deadline)
		err := st.proxy.buffers.Read(st.client, func(more []byte) error {
			data = append(data, more...)
			if len(more) == 0 {
				return io.EOF
			}
			return nil
		})
		switch ended := errors.Is(err, io.EOF); {
		case socket.IsTimeout(err) && limit.IsZero():
			if err := st.send(data[sent:]); err != nil {
				return kind, "", nil, err
			}
			sent = len(data)
		case err == nil:
		case strict && len(data) == 0, !ended && !socket.IsTimeout(err):
			return kind, "", nil, err // a port probe or a spare connection: there is nothing to judge
		case kind == opening.Partial:
			return opening.Malformed, "", nil, nil
		default:
			return opening.Opaque, "", data[sent:], nil
		}
	}
}

// judgeOpening judges an opening that is not HTTP.
func (st *stream) judgeOpening(kind opening.Kind, serverName string) session.Event {
	if st.reopen != nil {
		return st.judged.Refused(session.ReasonNotInspectable)
	}
	switch e := st.judgeStated(serverName); {
	case kind == opening.Malformed:
		return e.Refused(session.ReasonMalformed)
	case e.Verdict == rules.Allow && e.Inspect == rules.InspectAll && kind != opening.TLS:
		return e.Refused(session.ReasonNotInspectable)
	default:
		return e
	}
}

// admit acts on the decision on an opening, and dials if that is still to do.
func (st *stream) admit(kind opening.Kind, e session.Event) bool {
	st.flow.Judged(e)
	if st.out != nil && e.Verdict == rules.Allow && e.Name == st.judged.Name {
		return true
	}
	var err error
	if st.out == nil && e.Verdict == rules.Allow {
		if st.out, err = dialAny(st.flow.Context(), st.session, e.Flow, st.route(e.Flow)); err == nil {
			st.startReplies()
		}
	} else if d := st.session.Record(e); d.Verdict == rules.Allow {
		st.out.flow.Admitted(e)
	} else {
		err = refusedError{d}
	}
	if kind == opening.TLS && errors.As(err, new(refusedError)) {
		st.stopReplies()
		_, _ = io.WriteString(st.client, alertAccessDenied)
		st.linger()
	}
	return err == nil
}

func (st *stream) send(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	_, err := relay.Send(st.out.conn, st.out.flow, data)
	return err
}

// sendRequests passes on the rest of the client's bytes, unless sending the first has failed.
func (st *stream) sendRequests(err error) {
	if err == nil {
		err = st.proxy.buffers.Upload(st.out.tcp(), st.client, st.out.flow)
	} else {
		err = relay.ErrWrite
	}
	switch {
	case errors.Is(err, relay.ErrWrite):
		// The server has gone, but its last words may still be on their way.
		st.flow.SetBusy(false)
		<-st.replies
		st.replies = nil
		st.linger()
		st.abort()
	case err != nil:
		st.abort()
	}
}

func (st *stream) startReplies() {
	replies, out, published := make(chan struct{}), st.out, st.judged.Reason == session.ReasonPublish
	st.replies = replies
	go func() {
		err := st.proxy.buffers.Copy(st.client, out.tcp(), &out.flow.In)
		// If it is the client that has gone, what it sent last is still to be passed on.
		if err != nil && !socket.IsTimeout(err) && !errors.Is(err, relay.ErrWrite) {
			st.linger()
			st.flow.Cut()
		}
		if published { // here it is the server whose last bytes count
			st.flow.SetBusy(false)
		}
		close(replies)
	}()
}

// stopReplies takes the outbound socket back, with nothing lost.
func (st *stream) stopReplies() {
	if st.replies != nil {
		_ = st.out.conn.SetReadDeadline(time.Unix(1, 0))
		<-st.replies
		_ = st.out.conn.SetReadDeadline(time.Time{})
		st.replies = nil
	}
}

// linger lets the client receive what was written to it, which a reset would discard.
func (st *stream) linger() {
	for deadline := time.Now().Add(lingerTimeout); !relay.Flushed(st.client) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
