package proxy

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"postern/internal/judge"
	"postern/internal/session"
	"postern/rules"
)

// settle carries out a plan that waits for an operator or for a lookup, and returns the one
// that follows. That is yet to be recorded. An error is a failed lookup, or a refused one.
func (p *Proxy) settle(ctx context.Context, s *session.Session, e session.Event) (session.Event, error) {
	e = s.Settle(ctx, e)
	if e.Carry != judge.Resolve {
		return e, nil
	}
	found, d, err := p.config.Resolve(ctx, s, e.Flow)
	switch {
	case err != nil:
		return e, err
	case d.Verdict != rules.Allow:
		return e, refusedError{d}
	}
	for _, a := range found {
		if there := s.Judge(s.At(e.Question, a)); there.Verdict == rules.Allow {
			return there, nil
		}
	}
	return s.Settle(ctx, s.Judge(s.At(e.Question, found[0]))), nil
}

// located is where a connection's last lookup led.
type located struct {
	host, port string
	question   judge.Question
	policy     *rules.Policy
	at         time.Time
}

// judgeProxied gives the plan for a request to the explicit proxy. For a second, which is the unit of a TTL,
// a connection keeps a name's address as a client would. The request is still judged at that address.
func (c *webConn) judgeProxied(host, port string, asked *judge.Request) (session.Event, error) {
	s, last := c.stream.session, &c.located
	policy := s.Policy()
	judgeAt := func(q judge.Question) session.Event {
		q.Opening, q.Request = judge.HTTP, asked
		return s.Judge(q)
	}
	if last.policy == policy && last.host == host && last.port == port && time.Since(last.at) < time.Second {
		// Only a refusal of the address itself calls for a new lookup.
		if e := judgeAt(last.question); e.Verdict == rules.Allow || s.Judge(last.question).Verdict == rules.Allow {
			return e, nil
		}
	}
	e, err := c.stream.proxy.settle(c.stream.flow.Context(), s, c.stream.judgeTarget(host, port))
	if err != nil || e.Verdict != rules.Allow {
		return e, err
	}
	if e.Question.Name.IsValid() { // what an address could mean changes with each lookup
		*last = located{host, port, e.Question, policy, time.Now()}
	}
	return judgeAt(e.Question), nil
}

// permit is settle for a flow, of which a refusal is recorded and returned as an error.
func (p *Proxy) permit(ctx context.Context, s *session.Session, e session.Event) (session.Event, error) {
	e, err := p.settle(ctx, s, e)
	if err == nil && e.Verdict != rules.Allow {
		err = refusedError{s.Record(e)}
	}
	return e, err
}

// fallbacks lists the questions to dial an allowed flow by: its own and then, if the client has
// named its destination and so cannot see the dial fail, those for the name's other addresses.
func fallbacks(s *session.Session, e session.Event) []judge.Question {
	list := []judge.Question{e.Question}
	if !e.Name.IsValid() || e.Unpinned || e.Name != cmp.Or(e.Question.Name, e.Question.Host.Name) {
		return list
	}
	for _, a := range slices.DeleteFunc(s.Pinned(e.Name), func(a netip.Addr) bool { return a == e.Address }) {
		if q := s.At(e.Question, a); len(list) < maxFallbacks && s.Judge(q).Verdict == rules.Allow {
			list = append(list, q)
		}
	}
	return list
}
