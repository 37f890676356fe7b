package proxy

import (
	"context"
	"net"
	"sync"
	"time"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
)

const (
	datagramIdle = 2 * time.Minute
	// errorWait is how long a datagram is held for an ICMP error about it.
	errorWait = 3 * time.Second
	// sendTimeout keeps a full socket from holding up the packet queue.
	sendTimeout = 50 * time.Millisecond
)

// datagramFlow relays UDP. The kernel keeps the client's latest datagram after
// a copy has been sent on, so that it can quote it in an ICMP error.
type datagramFlow struct {
	out *outbound

	mu     sync.Mutex
	held   func(packet.Fate)
	active time.Time
	over   bool
}

// Continue sends a datagram on if its flow is being relayed. Otherwise it reports false, and does not call answer.
func (p *Proxy) Continue(pkt packet.Packet, answer func(packet.Fate)) bool {
	if pkt.Protocol != packet.UDP || pkt.Kind != packet.Opening {
		return false
	}
	p.mu.Lock()
	d := p.datagrams[tuple{pkt.Protocol, pkt.Source, pkt.Destination}]
	p.mu.Unlock()
	if d == nil || !d.hold(answer) {
		return false
	}
	d.send(pkt.Payload)
	return true
}

// sendDatagram begins a flow.
func (p *Proxy) sendDatagram(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate)) {
	out, err := dial(context.Background(), s, e.Question, p.connect)
	if err != nil {
		answer(fateOf(packet.UDP, err))
		return
	}
	key, d := tuple{pkt.Protocol, pkt.Source, pkt.Destination}, &datagramFlow{out: out}
	d.hold(answer)
	p.mu.Lock()
	p.datagrams[key] = d
	p.mu.Unlock()
	p.recent.Add(key, struct{}{})
	p.workers.Go(func() { p.relayReplies(e, key, d) })
	d.send(pkt.Payload)
}

func (d *datagramFlow) send(payload []byte) {
	_ = d.out.SetWriteDeadline(time.Now().Add(sendTimeout))
	if err := d.out.sendPacket(payload, len(payload)); err != nil {
		d.release(fateOf(packet.UDP, err))
	}
}

// hold reports false if the flow has just ended.
func (d *datagramFlow) hold(answer func(packet.Fate)) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.over {
		return false
	}
	d.answer(packet.Drop)
	d.held, d.active = answer, time.Now()
	return true
}

func (d *datagramFlow) release(fate packet.Fate) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.answer(fate)
}

func (d *datagramFlow) answer(fate packet.Fate) {
	if d.held != nil {
		d.held(fate)
		d.held = nil
	}
}

// step acts on the outcome of one wait for a reply, and reports whether the flow is over.
func (d *datagramFlow) step(err error) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch quiet := time.Since(d.active); {
	case err == nil:
		d.active = time.Now()
	case !socket.IsTimeout(err):
		d.over = true
		d.answer(fateOf(packet.UDP, err))
	case quiet >= errorWait:
		d.over = quiet >= datagramIdle
		d.answer(packet.Drop)
	}
	return d.over
}

func (p *Proxy) relayReplies(e session.Event, key tuple, d *datagramFlow) {
	s := d.out.session
	var inside *net.UDPConn
	var insideFlow *session.Flow
	defer func() {
		p.mu.Lock()
		if p.datagrams[key] == d {
			delete(p.datagrams, key)
		}
		p.mu.Unlock()
		if insideFlow != nil {
			insideFlow.Close()
		}
		d.out.flow.Close()
	}()
	defer s.Recover(e.Flow, func() { d.step(errFault) })

	reply := func(data []byte) (err error) {
		if inside == nil {
			insideFlow, _ = s.Open(e)
			if insideFlow == nil {
				return net.ErrClosed
			}
			inside, err = p.config.Gate.ListenUDP(key.destination, true)
			if err != nil || !insideFlow.AttachClient(inside) {
				return net.ErrClosed
			}
			insideFlow.SetBusy(false) // the client's datagrams come by the queue
		}
		d.out.flow.In.Add(int64(len(data)))
		_, err = inside.WriteToUDPAddrPort(data, key.source)
		return err
	}
	conn, _ := d.out.Conn.(*net.UDPConn)
	for over := false; !over; {
		_ = conn.SetReadDeadline(time.Now().Add(errorWait))
		over = d.step(p.buffers.Read(conn, reply))
	}
}
