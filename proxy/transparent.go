package proxy

import (
	"net"
	"time"

	"postern/internal/net/packet"
	"postern/internal/session"
	"postern/rules"
)

// handshakeTimeout is how long a client has to finish a handshake that was let
// through. A SYN scan never does.
const handshakeTimeout = 5 * time.Second

// heldSYN is a flow between its SYN and its arrival at the listener. A relay
// that accepted first would make every port look open.
type heldSYN struct {
	released bool // guarded by Proxy.mu
	arrived  chan *net.TCPConn
	stream   *stream
}

func (p *Proxy) holdSYN(s *session.Session, key tuple, f rules.Flow, answer func(packet.Fate)) {
	p.mu.Lock()
	earlier := p.held[key]
	released := earlier != nil && earlier.released
	p.mu.Unlock()
	switch {
	case released:
		answer(packet.Relay)
		return
	case earlier != nil:
		answer(packet.Drop)
		return
	}

	st := &stream{proxy: p, session: s, key: key}
	waits := st.judgeAddress(f)
	if !waits && st.judged.Verdict != rules.Allow {
		s.Record(st.judged)
		answer(packet.Closed)
		return
	}
	st.flow, _ = s.Open(st.judged)
	if st.flow == nil {
		answer(packet.Closed)
		return
	}
	held := &heldSYN{arrived: make(chan *net.TCPConn, 1), stream: st}
	p.mu.Lock()
	p.held[key] = held
	p.mu.Unlock()
	p.workers.Go(func() {
		growStack()
		if conn := p.release(held, waits, answer); conn == nil {
			st.close()
		} else if st.attach(conn) {
			st.serve(nil)
		}
	})
}

// release dials, passes the outcome to the client, and waits for its connection.
func (p *Proxy) release(held *heldSYN, waits bool, answer func(packet.Fate)) *net.TCPConn {
	st, fate := held.stream, packet.Relay
	var err error
	switch {
	case waits:
		err = st.await()
	case st.naming != nameRequired:
		st.out, err = dial(st.flow.Context(), st.session, st.judged.Flow)
	case st.session.Policy().ParentProxy(st.judged.Address) == nil:
		err = checkRoute(st.session, st.judged)
	}
	if err != nil {
		fate = fateOf(packet.TCP, err)
	}
	if fate != packet.Relay {
		p.forget(held)
		answer(fate)
		return nil
	}

	p.recent.Add(st.key, struct{}{})
	p.mu.Lock()
	held.released = true
	p.mu.Unlock()
	answer(packet.Relay)
	select {
	case conn := <-held.arrived:
		return conn
	case <-time.After(handshakeTimeout):
	case <-st.flow.Context().Done():
	}
	p.forget(held)
	select {
	case conn := <-held.arrived:
		return conn
	default:
		return nil
	}
}

func (p *Proxy) forget(held *heldSYN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if key := held.stream.key; p.held[key] == held {
		delete(p.held, key)
	}
}

// ServeTransparent takes the connections whose SYN HandlePacket let through.
// The proxy closes the listener.
func (p *Proxy) ServeTransparent(listener *net.TCPListener) {
	p.loops.Accept(listener, func(conn *net.TCPConn) {
		key := tuple{packet.TCP, endpoint(conn.RemoteAddr()), endpoint(conn.LocalAddr())}
		p.mu.Lock()
		defer p.mu.Unlock()
		held := p.held[key]
		if held == nil || !held.released {
			session.Reset(conn)
			return
		}
		delete(p.held, key)
		held.stream.flow.SetBusy(true)
		held.arrived <- conn
	})
}
