package session

import (
	"container/list"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/lang/budget"
	"postern/internal/reason"
	"postern/rules"
)

const (
	// maxSockets bounds what a session holds open. A relayed flow takes two.
	maxSockets = 16384
	// drainPatience is how long Drain waits for a destination that takes no bytes.
	drainPatience = 30 * time.Second
)

// Flow is something live that a kill or a reload must cut: one socket of a flow, or one request on it.
type Flow struct {
	// Out and In count the bytes sent to the destination and received from it.
	Out, In atomic.Int64

	session *Session
	number  uint64
	sockets int
	opened  time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	busy    atomic.Bool
	client  atomic.Bool
	// metered holds the limits, if any of them is on bytes.
	metered atomic.Pointer[[]*budget.Limit]

	// queue is nil for a Firm flow. The session's lock guards these three.
	queue   *list.List
	place   *list.Element
	leaving bool

	mu   sync.Mutex
	conn net.Conn
	// judged is what a new policy must still allow, and admitted what the bytes are recorded under.
	judged   Event
	admitted *Event
	// limits are those under which the flow counts as open.
	limits []*budget.Limit
	closed bool
	onEnd  func()
}

// Open reserves room for a socket of the flow that e describes. If there is
// none, it records the refusal and returns nil with it.
func (s *Session) Open(e Event) (*Flow, rules.Decision) {
	sockets := 1
	if e.Forwarded || e.Question.Request != nil {
		sockets = 0
	}
	s.makeRoom(sockets)
	s.mu.Lock()
	if s.ended || s.Killed() != nil && e.Verdict == rules.Allow || len(s.flows) >= maxSockets || !s.Reserve(sockets) {
		ended := s.ended
		s.mu.Unlock()
		if ended {
			return nil, rules.Decision{Reason: reason.Closed}
		}
		if s.Killed() != nil {
			return nil, s.Record(e.Refused(reason.Killed))
		}
		return nil, s.Record(e.Refused(reason.Limit))
	}
	s.lastFlow++
	f := &Flow{session: s, number: s.lastFlow, sockets: sockets, opened: time.Now(), judged: e}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	s.flows[f] = struct{}{}
	s.open.Add(1)
	s.mu.Unlock()
	f.Judged(e)
	return f, e.Decision
}

// Admit records a decision and, if that allows a new flow or request, opens it and pays for it. Otherwise the flow is nil.
func (s *Session) Admit(e Event) (*Flow, rules.Decision) {
	e = s.Absorb(e)
	if e.Verdict != rules.Allow {
		return nil, s.Record(e)
	}
	f, d := s.Open(e)
	if f == nil {
		return nil, d
	}
	admitted := false
	defer func() {
		if !admitted {
			f.Close()
		}
	}()
	if f.ctx.Err() != nil && s.Killed() == nil { // it was judged just before a change, and its record says so
		return nil, rules.Decision{Rule: e.Rule, Reason: reason.Revoked}
	}
	d = s.record(e, f)
	admitted = d.Verdict == rules.Allow
	if !admitted {
		return nil, d
	}
	return f, d
}

// Context ends when the flow is cut or closed.
func (f *Flow) Context() context.Context { return f.ctx }

// OnEnd is context.AfterFunc for the flow's context, at a fraction of the cost. There is room for one function.
func (f *Flow) OnEnd(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		go do()
	} else {
		f.onEnd = do
	}
}

// Spare takes OnEnd back, and reports whether that was in time.
func (f *Flow) Spare() (inTime bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	inTime, f.onEnd = f.onEnd != nil, nil
	return inTime
}

// Attach hands the flow its socket. If the flow is over, it resets the socket and returns false.
func (f *Flow) Attach(conn net.Conn) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		Reset(conn)
		return false
	}
	f.conn = conn
	return true
}

// AttachClient is Attach for the socket that faces the client.
func (f *Flow) AttachClient(conn net.Conn) bool {
	f.client.Store(true)
	f.SetBusy(true)
	return f.Attach(conn)
}

// Admitted names the decision under which the flow's bytes are recorded when it closes.
func (f *Flow) Admitted(e Event) {
	f.mu.Lock()
	f.admitted = &e
	f.mu.Unlock()
	f.recount()
	f.Judged(e)
}

// SetBusy says whether the client may have sent bytes that are not yet passed on.
func (f *Flow) SetBusy(busy bool) { f.busy.Store(busy) }

// Cut resets the socket, so that the peer sees an error and nothing queued is sent.
// The owner must still call Close.
func (f *Flow) Cut() {
	f.session.awaitDeath()
	f.release(true)
}

// Close ends the flow. It may be called more than once.
func (f *Flow) Close() {
	f.session.awaitDeath()
	f.release(false)
	s := f.session
	s.mu.Lock()
	_, first := s.flows[f]
	delete(s.flows, f)
	f.standFirm()
	leaving := f.leaving
	s.mu.Unlock()
	if !first {
		return
	}
	defer s.open.Done()
	s.Unreserve(f.sockets)
	if leaving {
		s.leaving.Add(-1)
	}
	f.mu.Lock()
	admitted := f.admitted
	f.closed = true
	f.mu.Unlock()
	f.recount()
	if admitted != nil {
		entry := s.entry(*admitted)
		entry.Reason, entry.BytesOut, entry.BytesIn = string(reason.Closed), f.Out.Load(), f.In.Load()
		_ = s.config.Log.Write(entry) // a failed log refuses the next flow
	}
}

// CloseWrite tells the destination that the client has sent all. A client that a kill has
// ended has not, and its kernel's goodbye may come before the kill has reached this flow.
func (f *Flow) CloseWrite(destination *net.TCPConn) error {
	if f.session.Killed() != nil {
		return net.ErrClosed
	}
	return destination.CloseWrite()
}

func (f *Flow) release(reset bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.conn == nil:
	case reset, f.session.Killed() != nil && !f.client.Load():
		Reset(f.conn)
	default:
		_ = f.conn.Close()
	}
	f.conn = nil
	f.cancel()
	if f.onEnd != nil {
		go f.onEnd()
		f.onEnd = nil
	}
}

// Reset closes a connection so that its peer sees an error.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// Drain waits until what a finished client sent has been passed on, as its own
// kernel would have done for it. If it has to give up, it resets every flow, so
// that no server takes a part for the whole, and returns false.
func (s *Session) Drain(ctx context.Context) bool {
	var sentBefore int64
	for progress := time.Now(); ; time.Sleep(time.Millisecond) {
		busy, sent := false, int64(0)
		s.mu.Lock()
		for f := range s.flows {
			busy = busy || f.busy.Load() && f.ctx.Err() == nil
			sent += f.Out.Load() + f.In.Load()
		}
		s.mu.Unlock()
		s.approvals.abandon()
		if !busy {
			return true
		}
		if sent != sentBefore {
			sentBefore, progress = sent, time.Now()
		}
		if ctx.Err() != nil || time.Since(progress) > drainPatience {
			for _, f := range s.snapshot() {
				f.Cut()
			}
			return false
		}
	}
}
