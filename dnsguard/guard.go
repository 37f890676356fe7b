// Package dnsguard is the only resolver that a client can reach. It judges a
// name, asks upstream with a query of its own, checks the answer and pins it.
// It must never send upstream a refused name, or any other byte of a client's query.
package dnsguard

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"postern/internal/judge"
	"postern/internal/net/socket"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

// Guard is a filtering resolver. Resolve is safe for concurrent use.
type Guard struct {
	supervisor *session.Session
	sessions   func(client netip.Addr) *session.Session
	// upstreams is replaced whole, so that a lookup under way cannot put back what was forgotten.
	upstreams atomic.Pointer[upstreams]

	ctx      context.Context
	cancel   context.CancelFunc
	loops    socket.Loops
	handlers sync.WaitGroup
	queries  quota
	streams  quota
}

// New makes a guard. sessions returns nil for a client that is not to be answered.
// A fault before the client is known is recorded under the supervisor's session.
func New(supervisor *session.Session, sessions func(client netip.Addr) *session.Session) *Guard {
	g := &Guard{supervisor: supervisor, sessions: sessions, queries: quota{limit: maxQueries, sockets: lookupSockets}, streams: quota{limit: maxStreams, sockets: 1}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.Forget()
	return g
}

// Forget drops the cached answers, and what was known of the host's resolvers.
func (g *Guard) Forget() { g.upstreams.Store(newUpstreams()) }

// Probe takes the locks that a session's lookup would need, and so does not return while one is stuck.
func (g *Guard) Probe(s *session.Session) {
	for _, q := range []*quota{&g.queries, &g.streams} {
		if q.take(s) {
			q.give(s)
		}
	}
	u := g.upstreams.Load()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.cache.entries.Len()
}

// judgeLookup asks about a name or, with an address, about one of its answers.
func judgeLookup(s *session.Session, client netip.Addr, name rules.Name, answer netip.Addr) session.Event {
	return s.Judge(judge.Question{Way: judge.Lookup, Source: client, Name: name, Address: answer})
}

// Close stops the guard. Until ctx ends, it first judges the lookups that have arrived.
func (g *Guard) Close(ctx context.Context) {
	g.loops.Stop(ctx)
	g.cancel()
	g.handlers.Wait()
}

// Resolve looks a flow's name up for a session, just as if its client had asked for A
// and AAAA. It returns the addresses that passed, or a refusal, or an error.
func (g *Guard) Resolve(ctx context.Context, s *session.Session, f rules.Flow) ([]netip.Addr, rules.Decision, error) {
	e, name := judgeLookup(s, f.Source, f.Name, netip.Addr{}), f.Name
	if s.Reserve(2 * lookupSockets) {
		defer s.Unreserve(2 * lookupSockets)
	} else if e.Verdict == rules.Allow {
		e = e.Refused(reason.Limit)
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
		return lookup(s, allowed, dns.TypeA, g.asking(ctx, s)), v6
	}
	later := make(chan answer, 1)
	go func(allowed session.Event) {
		defer s.Recover(&allowed.Flow, func() { later <- answer{err: errFault} })
		later <- lookup(s, allowed, dns.TypeAAAA, g.asking(ctx, s))
	}(allowed)
	return lookup(s, allowed, dns.TypeA, g.asking(ctx, s)), <-later
}
