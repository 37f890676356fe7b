package proxy

import (
	"context"
	"net/netip"
	"slices"

	"postern/internal/net/packet"
	"postern/internal/session"
	"postern/rules"
)

// locate finds where a flow to a name may go, and waits for an operator if a rule
// says so. It looks the name up only if the answer could make the flow allowed.
func (p *Proxy) locate(ctx context.Context, s *session.Session, f rules.Flow) (session.Event, []netip.Addr, error) {
	e := s.Judge(f)
	if e.Verdict == rules.Ask {
		e = s.Settle(ctx, e)
		if e.Verdict != rules.Allow {
			return e, nil, nil
		}
	}
	if e.Verdict != rules.Allow && !session.AnswerCouldAllow(s.Policy(), f, e.Decision, s.JudgeLookup(f).Decision) {
		return e, nil, nil
	}
	found, d, err := p.config.Resolve(ctx, s, f)
	switch {
	case err != nil:
		return e, nil, err
	case d.Verdict != rules.Allow:
		return e, nil, refusedError{d}
	}
	if addresses := allowed(s, f, found); addresses != nil {
		f.Address = addresses[0]
		return s.Settle(ctx, s.Judge(f)), addresses, nil
	}
	f.Address = found[0]
	return s.Settle(ctx, s.Judge(f)), allowed(s, f, found), nil
}

// clear is locate for a flow that has a name and no address, and waits for any other. It records a refusal.
func (p *Proxy) clear(ctx context.Context, s *session.Session, e session.Event) (_ session.Event, addresses []netip.Addr, err error) {
	if e.Address.IsValid() {
		e, addresses = s.Settle(ctx, e), []netip.Addr{e.Address}
	} else {
		e, addresses, err = p.locate(ctx, s, e.Flow)
	}
	if err == nil && e.Verdict != rules.Allow {
		err = refusedError{s.Record(e)}
	}
	return e, addresses, err
}

// judgePacket judges a flow that states no name. It reports whether clear must see the flow first.
func judgePacket(s *session.Session, f rules.Flow, willState bool) (e session.Event, held bool) {
	if named, isStandIn := s.Unmask(f); isStandIn {
		e = s.Judge(named)
		return e, e.Verdict == rules.Allow || e.Verdict == rules.Ask
	}
	e = s.JudgePinned(f, willState)
	return e, e.Verdict == rules.Ask
}

// withFlow calls send with the flow that a datagram or a ping is part of. If that has to
// wait, only the flow's first packet is kept. The packet's fate is send's, once it is called.
func (p *Proxy) withFlow(s *session.Session, key tuple, pkt packet.Packet, answer func(packet.Fate), send func(session.Event, packet.Packet)) {
	e, held := judgePacket(s, session.FlowOf(pkt), false)
	if !held && e.Verdict == rules.Allow {
		send(e, pkt)
		return
	}
	var flow *session.Flow
	if !held {
		s.Record(e)
	} else {
		flow, _ = s.Open(e)
	}
	if flow == nil {
		answer(packet.Refusal(pkt.Protocol))
		return
	}
	marker := &heldSYN{stream: &stream{key: key}}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[key] != nil {
		flow.Close()
		answer(packet.Drop)
		return
	}
	p.held[key], pkt.Payload = marker, slices.Clone(pkt.Payload)
	p.workers.Go(func() {
		defer flow.Close()
		defer p.forget(marker)
		if e, _, err := p.clear(flow.Context(), s, e); err != nil {
			answer(fateOf(pkt.Protocol, err))
		} else {
			send(e, pkt)
		}
	})
}
