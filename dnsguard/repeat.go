package dnsguard

import (
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"postern/internal/session"
	"postern/rules"
)

const (
	// repeatFor is the unit of a TTL, so a repeated reply is never off by more than one.
	repeatFor  = time.Second
	maxRepeats = 4096
	idSize     = 2
)

// repeats holds the replies of the last second, packed. The same query from the same client
// under the same policy would be judged and pinned alike, so it is only recorded again.
// It is for one goroutine.
type repeats struct {
	since   time.Time
	replies map[repeatKey]*repeat
}

type repeatKey struct {
	client netip.Addr
	query  string // without its identifier
}

type repeat struct {
	session *session.Session
	policy  *rules.Policy
	allowed session.Event
	query   *dns.Msg
	packed  []byte
}

// repeatable reports whether nothing was refused on the way to an answer, and it will outlast a repeat.
func (a answer) repeatable() bool {
	return !a.partial && a.err == nil && !slices.ContainsFunc(slices.Concat(a.records, a.authority), func(record dns.RR) bool {
		return time.Duration(record.Header().Ttl)*time.Second <= repeatFor
	})
}

func (r *repeats) expire() {
	if time.Since(r.since) > repeatFor {
		r.since, r.replies = time.Now(), make(map[repeatKey]*repeat, len(r.replies))
	}
}

func (r *repeats) add(client netip.Addr, wire []byte, one *repeat) {
	if one != nil && len(r.replies) < maxRepeats && len(wire) <= dns.MinMsgSize {
		r.replies[repeatKey{client, string(wire[idSize:])}] = one
	}
}

// reply records the query and writes its reply over the buffer, if it is a repeat.
func (r *repeats) reply(s *session.Session, client netip.Addr, wire, buffer []byte) (reply []byte, ok bool) {
	if len(wire) < headerSize {
		return nil, false
	}
	one := r.replies[repeatKey{client, string(wire[idSize:])}]
	if one == nil || one.session != s || one.policy != s.Policy() {
		return nil, false
	}
	packed := one.packed
	if d := s.Record(one.allowed); d.Verdict != rules.Allow { // a kill, a budget or the log
		packed = answer{rcode: dns.RcodeNameError, refusal: d}.pack(one.query, false)
	}
	return append(append(buffer[:0], wire[:idSize]...), packed[min(idSize, len(packed)):]...), true
}
