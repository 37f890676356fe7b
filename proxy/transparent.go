package proxy

import (
	"net"
	"time"

	"postern/internal/net/packet"
	"postern/internal/session"
)

// handshakeTimeout is how long a client has to finish a handshake that was let
// through. A SYN scan never does.
const handshakeTimeout = 5 * time.Second

// heldFlow is a flow whose first packet waits in the kernel. A SYN is held until the
// dial has succeeded, since a relay that accepted first would make every port look open.
type heldFlow struct {
	flow *session.Flow
	// released says that the SYN was let through, and is guarded by Proxy.mu. arrived takes its connection.
	released bool
	arrived  chan *net.TCPConn
}

// hold begins a flow. If it cannot, or the packet repeats one that is held, it answers and returns nil.
func (p *Proxy) hold(s *session.Session, key tuple, e session.Event, answer func(packet.Fate)) *heldFlow {
	p.mu.Lock()
	earlier := p.held[key]
	released := earlier != nil && earlier.released
	p.mu.Unlock()
	switch {
	case released:
		answer(packet.Relay)
		return nil
	case earlier != nil:
		answer(packet.Drop)
		return nil
	}
	flow, _ := s.Open(e)
	if flow == nil {
		answer(packet.Refusal(key.protocol))
		return nil
	}
	held := &heldFlow{flow: flow, arrived: make(chan *net.TCPConn, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[key] = held
	return held
}

func (p *Proxy) forget(key tuple, held *heldFlow) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[key] == held {
		delete(p.held, key)
	}
}

func (p *Proxy) holdSYN(s *session.Session, key tuple, e session.Event, answer func(packet.Fate)) {
	held := p.hold(s, key, e, answer)
	if held == nil {
		return
	}
	st := &stream{proxy: p, session: s, key: key, flow: held.flow, plan: e, connect: p.connect}
	st.spawn(func() {
		growStack()
		if conn := st.release(held, answer); conn == nil {
			st.close()
		} else if st.attach(conn) {
			st.serve(nil)
		}
	})
}

// release dials, passes the outcome to the client, and waits for its connection.
func (st *stream) release(held *heldFlow, answer func(packet.Fate)) *net.TCPConn {
	p, fate := st.proxy, packet.Drop
	defer func() {
		if fate != packet.Relay {
			p.forget(st.key, held)
			answer(fate)
		}
	}()
	if err := st.reach(); err != nil {
		fate = fateOf(packet.TCP, err)
		return nil
	}

	p.recent.Add(st.key, struct{}{})
	p.mu.Lock()
	held.released, fate = true, packet.Relay
	p.mu.Unlock()
	answer(fate)
	select {
	case conn := <-held.arrived:
		return conn
	case <-time.After(handshakeTimeout):
	case <-st.flow.Context().Done():
	}
	p.forget(st.key, held)
	select {
	case conn := <-held.arrived:
		return conn
	default:
		return nil
	}
}

// ServeTransparent takes the connections whose SYN HandlePacket let through.
// The proxy closes the listener.
func (p *Proxy) ServeTransparent(listener *net.TCPListener) {
	p.accept(listener, func(conn *net.TCPConn) {
		key := tuple{packet.TCP, endpoint(conn.RemoteAddr()), endpoint(conn.LocalAddr())}
		p.mu.Lock()
		defer p.mu.Unlock()
		held := p.held[key]
		if held == nil || !held.released {
			session.Reset(conn)
			return
		}
		delete(p.held, key)
		held.flow.SetBusy(true)
		held.arrived <- conn
	})
}
