package proxy

import (
	"errors"
	"net"
	"sync/atomic"
	"time"

	"postern/internal/net/packet"
	"postern/internal/session"
)

// handshakeTimeout is how long a client has to finish a handshake that was let
// through. A SYN scan never does.
const handshakeTimeout = 5 * time.Second

// handshakeGrace is how long it has when its session is short of room. The client may be connected already.
var handshakeGrace = 200 * time.Millisecond

// recentSYNs is how many answered SYNs are remembered.
const recentSYNs = 8192

// opener identifies a flow's first packet, and its repeats.
type opener struct {
	tuple
	sequence uint32
}

// dialed is the fate of a SYN's repeats, which may have waited in the queue while it was answered.
type dialed struct {
	fate packet.Fate
	at   time.Time
}

// heldFlow is a flow whose first packet waits in the kernel. A SYN is held until the
// dial has succeeded, since a relay that accepted first would make every port look open.
type heldFlow struct {
	first opener
	flow  *session.Flow
	// released says that the SYN was let through, and is guarded by Proxy.mu. arrived takes its connection.
	released bool
	arrived  chan *net.TCPConn
	// settled goes to the first of letting the SYN through and giving way. crowded is closed if that came second.
	settled atomic.Bool
	crowded chan struct{}
}

func (h *heldFlow) giveWay() {
	if h.settled.Swap(true) {
		close(h.crowded)
	} else {
		h.flow.Cut()
	}
}

// await returns the connection of a SYN that has just been let through, or nil.
func (h *heldFlow) await() *net.TCPConn {
	began, limit, crowded := time.Now(), time.NewTimer(handshakeTimeout), h.crowded
	defer limit.Stop()
	for {
		select {
		case conn := <-h.arrived:
			return conn
		case <-crowded:
			crowded = nil
			limit.Reset(handshakeGrace - time.Since(began))
		case <-limit.C:
			return nil
		case <-h.flow.Context().Done():
			return nil
		}
	}
}

// repeat gives the fate of a packet that repeats one that is held, or has just been answered.
func (p *Proxy) repeat(first opener) (fate packet.Fate, repeats bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch held := p.held[first.tuple]; {
	case held == nil:
		earlier := p.dialed.get(first)
		return earlier.fate, time.Since(earlier.at) < dialTimeout
	case held.released:
		return packet.Relay, true
	}
	return packet.Drop, true
}

// hold begins a flow. If it cannot, or the packet is a repeat, it answers and returns nil.
func (p *Proxy) hold(s *session.Session, pkt packet.Packet, e session.Event, answer func(packet.Fate)) *heldFlow {
	key := tuple{pkt.Protocol, pkt.Source, pkt.Destination}
	first := opener{key, pkt.Sequence}
	if fate, repeats := p.repeat(first); repeats {
		answer(fate)
		return nil
	}
	flow, _ := s.Open(e)
	if flow == nil {
		answer(packet.Refusal(key.protocol))
		return nil
	}
	held := &heldFlow{first: first, flow: flow, arrived: make(chan *net.TCPConn, 1), crowded: make(chan struct{})}
	flow.Stand(session.Tentative, held.giveWay)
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

func (p *Proxy) holdSYN(s *session.Session, pkt packet.Packet, e session.Event, answer func(packet.Fate)) {
	held := p.hold(s, pkt, e, answer)
	if held == nil {
		return
	}
	st := &stream{proxy: p, session: s, key: held.first.tuple, flow: held.flow, plan: e, connect: p.connect}
	st.spawn(func() {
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
		if fate != packet.Drop && !errors.As(err, new(refusedError)) {
			p.dialed.add(held.first, dialed{fate, time.Now()})
		}
		return nil
	}
	st.yield()
	if held.settled.Swap(true) {
		return nil
	}

	p.recent.add(st.key, true)
	p.mu.Lock()
	held.released, fate = true, packet.Relay
	p.mu.Unlock()
	answer(fate)
	if conn := held.await(); conn != nil {
		return conn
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
		ends := packet.Packet{Source: endpoint(conn.RemoteAddr()), Destination: endpoint(conn.LocalAddr())}
		if p.config.Arrived != nil {
			ends = p.config.Arrived(ends)
		}
		key := tuple{packet.TCP, ends.Source, ends.Destination}
		p.mu.Lock()
		defer p.mu.Unlock()
		held := p.held[key]
		if held == nil || !held.released {
			session.Reset(conn)
			return
		}
		delete(p.held, key)
		p.dialed.add(held.first, dialed{packet.Drop, time.Now()})
		held.flow.Stand(session.Firm, nil)
		held.flow.SetBusy(true)
		held.arrived <- conn
	})
}
