package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
)

const (
	datagramIdle = 2 * time.Minute
	// errorWait is how long a datagram is held for an ICMP error about it.
	errorWait = 3 * time.Second
	// routeMaxAge is how long a reply, or a look at the routes, vouches for a flow's source address.
	routeMaxAge = 100 * time.Millisecond
)

// datagramFlow relays UDP. The kernel keeps the client's latest datagram after
// a copy has been sent on, so that it can quote it in an ICMP error.
type datagramFlow struct {
	out  *outbound
	plan session.Event

	mu             sync.Mutex
	held           func(packet.Fate)
	active, routed time.Time
	// answered says that there has been a reply, and awaiting that none has followed the latest datagram.
	answered, awaiting bool
	over               bool
}

// Continue sends a datagram on if its flow is being relayed. Otherwise it reports false, and does not call answer.
func (p *Proxy) Continue(pkt packet.Packet, answer func(packet.Fate)) bool {
	if pkt.Protocol != packet.UDP || pkt.Kind != packet.Opening {
		return false
	}
	p.mu.Lock()
	d := p.datagrams[tuple{pkt.Protocol, pkt.Source, pkt.Destination}]
	p.mu.Unlock()
	switch {
	case d == nil || d.out.flow.Context().Err() != nil:
		return false
	case d.stranded():
		d.out.flow.Close()
		p.sendDatagram(d.out.session, d.plan, pkt, answer) // with the question that it began with, since its pin may have gone
		return true
	}
	return d.send(pkt.Payload, answer)
}

// sendDatagram begins a flow.
func (p *Proxy) sendDatagram(s *session.Session, e session.Event, pkt packet.Packet, answer func(packet.Fate)) {
	out, err := dial(context.Background(), s, e.Question, p.connect)
	if err != nil {
		answer(fateOf(packet.UDP, err))
		return
	}
	key := tuple{pkt.Protocol, pkt.Source, pkt.Destination}
	d := &datagramFlow{out: out, plan: e, active: time.Now(), routed: time.Now()}
	p.mu.Lock()
	p.datagrams[key] = d
	p.mu.Unlock()
	p.recent.add(key, true)
	defer p.workers.Go(func() { p.relayReplies(key, d) })
	d.send(pkt.Payload, answer)
}

// stranded reports whether the host has left the source address that the flow's socket is tied to.
func (d *datagramFlow) stranded() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.routed) < routeMaxAge {
		return false
	}
	d.routed = time.Now()
	from, _ := d.out.LocalAddr().(*net.UDPAddr)
	to, _ := d.out.RemoteAddr().(*net.UDPAddr)
	if source, err := route(nil, to); err != nil || source.Equal(from.IP) {
		return false
	}
	// An address that is only no longer the favourite, as IPv6's temporary ones become, serves while it is answered.
	_, err := route(&net.UDPAddr{IP: from.IP}, to)
	return err != nil || d.awaiting
}

// send holds a datagram and sends a copy. It reports false if the flow has just ended.
func (d *datagramFlow) send(payload []byte, answer func(packet.Fate)) bool {
	standing, ok := d.hold(answer)
	if !ok {
		return false
	}
	d.out.flow.Stand(standing, d.out.flow.Cut)
	if err := d.out.sendPacket(payload, len(payload)); err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.answer(fateOf(packet.UDP, err))
	}
	return true
}

func (d *datagramFlow) hold(answer func(packet.Fate)) (standing session.Standing, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.over {
		return standing, false
	}
	d.answer(packet.Drop)
	d.held, d.active, d.awaiting = answer, time.Now(), true
	if d.answered {
		return session.Lasting, true
	}
	return session.Tentative, true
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
	_, fromNetwork := errors.AsType[unix.Errno](err)
	switch quiet := time.Since(d.active); {
	case err == nil:
		d.active, d.routed, d.answered, d.awaiting = time.Now(), time.Now(), true, false
	case errors.Is(err, unix.EMSGSIZE): // that datagram is lost, and the kernel now splits those that follow
	case !socket.IsTimeout(err):
		// A server that has answered knows the flow by its port, so an ICMP error does not cost it that.
		d.over = !fromNetwork || !d.answered
		d.answer(fateOf(packet.UDP, err))
	case quiet >= errorWait:
		d.over = quiet >= datagramIdle
		d.answer(packet.Drop)
	}
	return d.over
}

func (p *Proxy) relayReplies(key tuple, d *datagramFlow) {
	s := d.out.session
	var inside *replier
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
	defer s.Recover(&d.plan.Flow, func() { d.step(errFault) })

	reply := func(data []byte) (err error) {
		d.step(nil) // before the client can act on it
		if inside == nil {
			insideFlow, _ = s.Open(d.plan)
			if insideFlow == nil {
				return net.ErrClosed
			}
			inside, err = p.replies.share(p.config.Gate, key)
			if err != nil || !insideFlow.AttachClient(inside) {
				return net.ErrClosed
			}
			insideFlow.SetBusy(false) // the client's datagrams come by the queue
		} else {
			d.out.flow.Stand(session.Lasting, d.out.flow.Cut)
		}
		d.out.flow.In.Add(int64(len(data)))
		return inside.send(data)
	}
	conn, _ := d.out.Conn.(*net.UDPConn)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(errorWait))
		if err := p.buffers.Read(conn, reply); err != nil && d.step(err) {
			return
		}
	}
}
