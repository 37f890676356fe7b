package proxy

import (
	"errors"
	"io"
	"net"
	"time"

	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/proxy/internal/opening"
	"postern/proxy/internal/relay"
	"postern/rules"
)

const (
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

	// plan is the latest for the connection as a whole, and connect opens the socket that it allows.
	plan    session.Event
	connect connector
	// explicit says that the stream came to the explicit proxy, and has no destination of its own yet.
	explicit bool

	out *outbound
	// replies is set while bytes are copied from out to the client, and closed when that ends.
	replies chan struct{}
}

// spawn drives the stream on another goroutine, through a step that may be judged or recorded.
func (st *stream) spawn(drive func()) { st.proxy.workers.goDeep(st.guarded(drive)) }

func (st *stream) guarded(drive func()) func() {
	return func() {
		defer st.session.Recover(&st.plan.Flow, func() {
			st.abort()
			st.close()
		})
		drive()
	}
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
	st.proxy.workers.active.CompareAndSwap(st, nil) // or it would keep its policy alive
	if st.key.protocol == packet.TCP && st.client != nil {
		st.proxy.recent.add(st.key, true)
	}
}

func (st *stream) abort() {
	if st.out != nil {
		st.out.flow.Cut()
	}
	st.flow.Cut()
}

// adopt makes a plan the connection's, and so what a reload asks about.
func (st *stream) adopt(plan session.Event) {
	st.plan = plan
	st.flow.Judged(plan)
}

// reach settles the plan for the stream's destination and dials it, unless the opening must be read first.
func (st *stream) reach() error {
	plan, err := st.proxy.permit(st.flow.Context(), st.session, st.plan)
	if err != nil {
		return err
	}
	switch {
	case plan.Carry != judge.ReadFirst:
		st.out, plan.Address, err = st.dial(plan)
		plan.Question = st.session.At(plan.Question, plan.Address)
	case plan.Question.Way == judge.Direct && st.session.Policy().ParentProxy(plan.Address) == nil:
		err = st.proxy.checkRoute(st.session, plan)
	}
	if err == nil {
		st.adopt(plan)
	}
	return err
}

// serve has the stream carried to its end. first holds what was read from the client already.
func (st *stream) serve(first []byte) {
	if st.out != nil {
		st.startReplies() // a server that speaks first is not kept waiting
	}
	if st.plan.Carry != judge.Forward && st.plan.Carry != judge.Relay {
		kind, serverName, rest, err := st.readOpening(first)
		if err == nil && kind == opening.HTTP {
			st.stopReplies()
			newWebConn(st, rest).serve()
			return
		}
		st.yield()
		if err == nil {
			err = st.admit(kind, serverName)
		}
		switch {
		case err != nil:
			st.abort()
			st.awaitReplies()
			st.close()
			return
		case st.plan.Carry == judge.Inspect:
			st.inspect(rest)
			return
		}
		first = rest
	}
	// A new goroutine's stack is small, and this may be a long wait.
	err := st.send(first)
	st.proxy.workers.Go(st.guarded(func() {
		st.sendRequests(err)
		st.awaitReplies()
		st.spawn(st.close)
	}))
}

// admit has an opening that is not HTTP judged, and dials if that is still to do.
func (st *stream) admit(kind opening.Kind, serverName string) (err error) {
	s, speaks, dialedAs := st.session, judge.Opaque, st.plan.Name
	switch kind {
	case opening.TLS:
		speaks = judge.TLS
	case opening.Malformed:
		speaks = judge.Malformed
	}
	e := s.Settle(st.flow.Context(), s.Judge(s.Stating(st.plan.Question, speaks, judge.ParseHost(serverName))))
	if e.Carry == judge.Inspect { // the certificate is for this name, whether or not the client stated it
		e.Question.Host = judge.Host{Name: e.Name}
	}
	st.adopt(e)

	switch {
	case e.Verdict != rules.Allow:
		err = refusedError{s.Record(e)}
	case st.out == nil && e.Carry == judge.Inspect: // its first request dials
	case st.out == nil:
		if st.out, _, err = st.dial(e); err == nil {
			st.startReplies()
		}
	case e.Name == dialedAs || e.Carry == judge.Inspect:
		st.out.flow.Judged(e)
	default:
		if d := s.Record(e); d.Verdict == rules.Allow {
			st.out.flow.Admitted(e)
		} else {
			err = refusedError{d}
		}
	}
	if kind == opening.TLS && errors.As(err, new(refusedError)) {
		st.stopReplies()
		_, _ = io.WriteString(st.client, alertAccessDenied)
		st.linger()
	}
	return err
}

func (st *stream) awaitReplies() {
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
}

func (st *stream) send(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	_, err := st.out.Write(data)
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
	replies, out, published := make(chan struct{}), st.out, st.plan.Question.Way == judge.Published
	st.replies = replies
	go func() {
		defer close(replies)
		defer st.session.Recover(nil, func() {
			out.flow.Cut()
			st.flow.Cut()
		})
		err := st.proxy.buffers.Copy(st.client, out.tcp(), &out.flow.In)
		// If it is the client that has gone, what it sent last is still to be passed on.
		if err != nil && !socket.IsTimeout(err) && !errors.Is(err, relay.ErrWrite) {
			st.linger()
			st.flow.Cut()
		}
		if published { // here it is the server whose last bytes count
			st.flow.SetBusy(false)
		}
	}()
}

// stopReplies takes the outbound socket back, with nothing lost.
func (st *stream) stopReplies() {
	if st.replies != nil {
		_ = st.out.SetReadDeadline(time.Unix(1, 0))
		<-st.replies
		_ = st.out.SetReadDeadline(time.Time{})
		st.replies = nil
	}
}

// linger lets the client receive what was written to it, which a reset would discard.
func (st *stream) linger() {
	for deadline := time.Now().Add(lingerTimeout); !relay.Flushed(st.client) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
