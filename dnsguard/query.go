package dnsguard

import (
	"net/netip"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

// handle judges one query before it returns, and sends the reply when there is one.
// It returns what may be repeated, if anything.
func (g *Guard) handle(s *session.Session, from netip.AddrPort, wire []byte, stream bool, pending *sync.WaitGroup, send func([]byte)) *repeat {
	client := from.Addr()
	defer s.Recover(&rules.Flow{Source: client}, func() {}) // the client asks again
	query, policy := new(dns.Msg), s.Policy()
	err := query.Unpack(wire)
	reply := func(a answer) []byte {
		packed := a.pack(query, stream)
		if packed != nil {
			send(packed)
		}
		return packed
	}
	if err != nil || query.Response || len(query.Question) != 1 {
		d := s.Record(session.Refusal(audit.DNS, rules.Flow{Source: client}, reason.Malformed))
		query.Question = nil
		if !query.Response && len(wire) >= headerSize {
			reply(answer{rcode: dns.RcodeFormatError, refusal: d})
		}
		return nil
	}

	question := query.Question[0]
	e, rcode := judgeQuery(s, client, question.Name), dns.RcodeNameError
	e.Type, e.Question.From = dns.Type(question.Qtype).String(), judge.Socket{Protocol: rules.UDP, Port: from.Port()}
	if stream {
		e.Question.From.Protocol = rules.TCP
	}
	switch {
	case e.Carry == judge.Hold:
		e.Decision = s.Record(e)
		if e.Verdict == rules.Ask {
			reply(standIn(s, e.Name, question.Qtype))
		} else {
			reply(answer{rcode: rcode, refusal: e.Decision})
		}
		return nil
	case e.Verdict != rules.Allow:
	case query.Opcode != dns.OpcodeQuery || question.Qclass != dns.ClassINET || !forwarded(question.Qtype) || newerEDNS(query):
		// The name exists, and NXDOMAIN would have the client's cache forget that.
		e, rcode = e.Refused(reason.Unsupported), dns.RcodeNotImplemented
	case !g.queries.take(s):
		e, rcode = e.Refused(reason.Limit), dns.RcodeServerFailure
	default:
		if packed := g.resolve(s, &e, question.Qtype, pending, reply); packed != nil && e.Reason != reason.Approved {
			return &repeat{s, policy, e, query, packed}
		}
		return nil
	}
	reply(answer{rcode: rcode, refusal: s.Record(e)})
	return nil
}

// resolve replies to an allowed query, at once if no upstream is needed, and then gives back its quota.
// It returns the reply if that is sent and repeatable, and leaves e priced for the repeats.
func (g *Guard) resolve(s *session.Session, e *session.Event, qtype uint16, pending *sync.WaitGroup, reply func(answer) []byte) []byte {
	waits := false
	defer func() {
		if !waits {
			g.queries.give(s)
		}
	}()
	*e = s.Priced(*e)
	d := s.Record(*e)
	a, known := answer{rcode: dns.RcodeNameError, refusal: d}, true
	if d.Verdict == rules.Allow {
		a, known = g.recall(s, *e, qtype)
	}
	if d.Verdict != rules.Allow || known && a.refusal.Reason == "" {
		if packed := reply(a); d.Verdict == rules.Allow && a.repeatable() {
			return packed
		}
		return nil
	}
	waits = true
	allowed, recalled, wasKnown := *e, a, known // copies, so that only this path puts them on the heap
	pending.Go(func() {
		defer g.queries.give(s)
		defer s.Recover(&allowed.Flow, func() { reply(answer{rcode: dns.RcodeServerFailure}) })
		a, ask := recalled, g.asking(g.ctx, s)
		if !wasKnown {
			a = lookup(s, allowed, qtype, ask)
		}
		reply(soften(s, allowed, qtype, a, ask))
	})
	return nil
}

// wireName reads a name as the DNS library writes it, where a backslash escapes odd bytes.
func wireName(text string) (rules.Name, bool) {
	name, err := rules.ParseName(text)
	return name, err == nil
}

// judgeQuery never allows a malformed name, but lets the domain that it is under get
// the session killed: odd bytes must not be a way to probe in safety.
func judgeQuery(s *session.Session, client netip.Addr, text string) session.Event {
	if name, ok := wireName(text); ok {
		return judgeLookup(s, client, name, netip.Addr{})
	}
	var nearest rules.Name
	for _, start := range dns.Split(text) {
		if name, ok := wireName("_." + text[start:]); ok {
			nearest = name
			break
		}
	}
	e := judgeLookup(s, client, nearest, netip.Addr{}).Refused(reason.Malformed)
	e.Name, e.BadName = rules.Name{}, strings.ToLower(strings.TrimSuffix(text, "."))
	if text == "." { // the root is well formed, but no rule can name it
		e.BadName, e.Reason = text, rules.ReasonNoRule
	}
	return e
}

// forwarded lists the record types that programs ask for. Each further type would
// be that many more ways to spell a message in lookups of one allowed name.
func forwarded(qtype uint16) bool {
	switch qtype {
	case dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeMX, dns.TypeTXT, dns.TypeSRV, dns.TypeNS, dns.TypeSOA, dns.TypePTR,
		dns.TypeHTTPS, dns.TypeSVCB, dns.TypeCAA, dns.TypeNAPTR, dns.TypeSSHFP, dns.TypeTLSA, dns.TypeURI:
		return true
	}
	return false
}
