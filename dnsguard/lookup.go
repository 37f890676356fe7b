package dnsguard

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"postern/internal/judge"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

const (
	maxAliases = 12
	// maxAddresses keeps one answer within what a session can pin for a name.
	maxAddresses = 64
)

// source gets the records for one name.
type source func(policy *rules.Policy, name rules.Name, qtype uint16) answer

var (
	errUnknown = errors.New("only an upstream could answer")
	errFault   = errors.New(reason.Sentence(reason.InternalError))
)

// recall is lookup where that needs no upstream. Otherwise it has done nothing.
func (g *Guard) recall(s *session.Session, allowed session.Event, qtype uint16) (a answer, ok bool) {
	a = lookup(s, allowed, qtype, g.known)
	return a, !errors.Is(a.err, errUnknown)
}

// soften mends the refusal of an address for musl, which takes NXDOMAIN for either
// family as final: a name that is fine in the other one only lacks records in this one.
func soften(s *session.Session, allowed session.Event, qtype uint16, a answer, ask source) answer {
	other := map[uint16]uint16{dns.TypeA: dns.TypeAAAA, dns.TypeAAAA: dns.TypeA}[qtype]
	if a.refusal.Reason == "" || other == 0 || s.Killed() != nil {
		return a
	}
	sibling, _ := follow(s, allowed, other, ask)
	if slices.ContainsFunc(addressesIn(sibling.records), func(found netip.Addr) bool {
		return judgeLookup(s, allowed.Source, allowed.Name, found).Verdict == rules.Allow
	}) {
		a.rcode = dns.RcodeSuccess
	}
	return a
}

// lookup resolves an allowed name, withholds what the policy refuses and pins the rest.
func lookup(s *session.Session, allowed session.Event, qtype uint16, ask source) answer {
	refuse := func(e session.Event) rules.Decision {
		e.Type, e.Question.From = dns.Type(qtype).String(), allowed.Question.From
		return s.Record(e)
	}
	a, forbidden := follow(s, allowed, qtype, ask)
	if forbidden != nil {
		return answer{rcode: dns.RcodeNameError, refusal: refuse(*forbidden)}
	}
	var refusal rules.Decision
	pinned := 0
	a.records = slices.DeleteFunc(a.records, func(record dns.RR) bool {
		stripService(record)
		found := addressOf(record)
		if !found.IsValid() {
			return false
		}
		if e := judgeLookup(s, allowed.Source, allowed.Name, found); e.Verdict != rules.Allow {
			if d := refuse(e); refusal.Verdict != rules.Kill {
				refusal = d
			}
			return true
		}
		pinned++
		if pinned <= maxAddresses {
			s.Pin(allowed.Name, found, time.Duration(record.Header().Ttl)*time.Second)
		}
		return pinned > maxAddresses
	})
	if refusal.Reason != "" && pinned == 0 || s.Killed() != nil && refusal.Verdict == rules.Kill {
		return answer{rcode: dns.RcodeNameError, refusal: refusal}
	}
	a.partial = refusal.Reason != ""
	return a
}

// follow walks from a name through its aliases, and keeps only the records on
// that path. An alias needs no allow rule, but a deny or kill rule stops it.
func follow(s *session.Session, allowed session.Event, qtype uint16, ask source) (a answer, forbidden *session.Event) {
	policy, name := s.Policy(), allowed.Name
	var from answer
	stale := true
	for range maxAliases {
		if stale {
			from = ask(policy, name, qtype)
			if from.err != nil {
				return from, nil
			}
		}
		if found := owned(from.records, name, qtype); found != nil {
			a.records = append(a.records, found...)
			return a, nil
		}
		aliases := owned(from.records, name, dns.TypeCNAME)
		if aliases == nil {
			if stale || len(from.authority) > 0 || from.rcode != dns.RcodeSuccess {
				a.rcode, a.authority = from.rcode, from.authority
				return a, nil
			}
			stale = true // an authoritative server stops at the edge of its zone
			continue
		}
		alias, _ := aliases[0].(*dns.CNAME)
		target, ok := wireName(alias.Target)
		if !ok {
			break
		}
		if e := s.Judge(judge.Question{Way: judge.Alias, Source: allowed.Source, Name: target}); e.Verdict != rules.Allow {
			return answer{}, new(e)
		}
		// One zone's servers have no say about another's names.
		stale = policy.Zone(target) != policy.Zone(name)
		a.records, name = append(a.records, alias), target
	}
	return answer{rcode: dns.RcodeServerFailure, err: errors.New("the aliases of " + allowed.Name.String() + " lead nowhere")}, nil
}

func owned(records []dns.RR, name rules.Name, rrtype uint16) []dns.RR {
	var found []dns.RR
	for _, record := range records {
		h := record.Header()
		if h.Rrtype == rrtype && h.Class == dns.ClassINET && strings.EqualFold(strings.TrimSuffix(h.Name, "."), name.String()) {
			found = append(found, record)
		}
	}
	return found
}

// known is the source for what is answered locally, or is in the cache.
func (g *Guard) known(policy *rules.Policy, name rules.Name, qtype uint16) answer {
	if !policy.AsksUpstream(name) {
		return local(policy, name, qtype)
	}
	u := g.upstreams.Load()
	a, ok := u.cache.get(question{name, qtype}, u.serversFor(policy, name, hostMaxAge))
	if !ok {
		a.err = errUnknown
	}
	return a
}

// asking is the source that goes on to the upstreams.
func (g *Guard) asking(ctx context.Context, s *session.Session) source {
	return func(policy *rules.Policy, name rules.Name, qtype uint16) answer {
		if a := g.known(policy, name, qtype); a.err == nil {
			return a
		}
		u := g.upstreams.Load()
		return u.ask(ctx, s, u.serversFor(policy, name, 0), question{name, qtype})
	}
}
