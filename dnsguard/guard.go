// Package dnsguard is the only resolver that a client can reach. It judges a
// name, asks upstream with a query of its own, checks the answer and pins it.
// It must never send upstream a refused name, or any other byte of a client's query.
package dnsguard

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"github.com/miekg/dns"

	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/rules"
)

// Guard is a filtering resolver. Resolve is safe for concurrent use.
type Guard struct {
	sessions  func(client netip.Addr) *session.Session
	upstreams *upstreams

	ctx      context.Context
	cancel   context.CancelFunc
	loops    socket.Loops
	handlers sync.WaitGroup
	queries  quota
	streams  quota
}

// New makes a guard. sessions returns nil for a client that is not to be answered.
func New(sessions func(client netip.Addr) *session.Session) *Guard {
	g := &Guard{sessions: sessions, upstreams: newUpstreams(), queries: quota{limit: maxQueries, sockets: lookupSockets}, streams: quota{limit: maxStreams, sockets: 1}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Forget drops the cached answers, and what was known of the host's resolvers.
func (g *Guard) Forget() { g.upstreams.forget() }

// Close stops the guard. Until ctx ends, it first judges the lookups that have arrived.
func (g *Guard) Close(ctx context.Context) {
	g.loops.Stop(ctx)
	g.cancel()
	g.handlers.Wait()
}

// Resolve looks a flow's name up for a session, just as if its client had asked for A
// and AAAA. It returns the addresses that passed, or a refusal, or an error.
func (g *Guard) Resolve(ctx context.Context, s *session.Session, f rules.Flow) ([]netip.Addr, rules.Decision, error) {
	e, name := s.JudgeLookup(f), f.Name
	if s.Reserve(2 * lookupSockets) {
		defer s.Unreserve(2 * lookupSockets)
	} else if e.Verdict == rules.Allow {
		e = e.Refused(session.ReasonLimit)
	}
	if d := s.Record(e); d.Verdict != rules.Allow {
		return nil, d, nil
	}
	if addresses := s.Host(name); addresses != nil {
		return addresses, e.Decision, nil
	}
	v4, v6 := g.lookupBoth(ctx, s, e)
	addresses := append(addressesIn(v4.records), addressesIn(v6.records)...)
	if len(addresses) > 0 {
		return addresses, e.Decision, nil
	}
	for _, a := range []answer{v4, v6} {
		if a.refusal.Reason != "" {
			return nil, a.refusal, nil
		}
	}
	if err := errors.Join(v4.err, v6.err); err != nil {
		return nil, e.Decision, err
	}
	return nil, e.Decision, errors.New(name.String() + " has no address")
}

func (g *Guard) lookupBoth(ctx context.Context, s *session.Session, allowed session.Event) (v4, v6 answer) {
	if v6, known := g.recall(s, allowed, dns.TypeAAAA); known {
		return lookup(s, allowed, dns.TypeA, g.asking(ctx)), v6
	}
	later := make(chan answer)
	go func(allowed session.Event) { later <- lookup(s, allowed, dns.TypeAAAA, g.asking(ctx)) }(allowed)
	return lookup(s, allowed, dns.TypeA, g.asking(ctx)), <-later
}
