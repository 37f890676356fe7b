package rules

import (
	"net/netip"
	"slices"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/rules/internal/syntax"
)

// facts is what a policy is told besides a flow. A change of facts makes another Policy, which shares
// all the rest. So whatever notices a reload, such as a cache or a live flow, notices that too.
type facts struct {
	// client is the name of the session's client block. Unless identified, a flow's source decides that.
	client     string
	identified bool
	// now is in seconds since 1970.
	now    int64
	taints outline.Taints
}

// For returns the policy as it holds for one machine, whatever address that uses.
// The zero client is a machine that no block names. Its type is internal, and no promise.
func (p *Policy) For(c outline.Client) *Policy {
	q := *p
	q.facts.client, q.facts.identified = c.Name, true
	return &q
}

// At returns the policy as it holds at a time. Load returns it as it holds at that moment.
func (p *Policy) At(t time.Time) *Policy {
	passed := func(now int64) int {
		n, _ := slices.BinarySearch(p.expiries, now+1)
		return n
	}
	if passed(t.Unix()) == passed(p.facts.now) {
		return p
	}
	q := *p
	q.facts.now = t.Unix()
	return &q
}

// Expires reports whether any rule has an expiry, past or to come.
func (p *Policy) Expires() bool { return len(p.expiries) > 0 }

// Speaker is the client block of a flow from that source, or the zero one. Its type is internal, and no promise.
func (p *Policy) Speaker(source netip.Addr) outline.Client { return p.Client(p.who(source).client) }

func (p *Policy) who(source netip.Addr) who {
	w := who{address.Canonical(source), p.facts.client}
	if !p.facts.identified && len(p.clients.byAddress) > 0 {
		w.client = p.Owner(w.source).Name
	}
	return w
}

// lapse says why a rule no longer admits anything, and is empty while it does.
func (f *facts) lapse(r *rule) Reason {
	switch {
	case r.tainting.Unless.Meets(f.taints):
		return ReasonTainted
	case r.expires != 0 && f.now >= r.expires:
		return ReasonExpired
	}
	return ""
}

func (d *decoder) expiry(v syntax.Value) int64 {
	t, ok := syntax.One(d.Reader, v, outline.ParseExpiry)
	if !ok {
		return 0
	}
	i, _ := slices.BinarySearch(d.policy.expiries, t.Unix())
	d.policy.expiries = slices.Insert(d.policy.expiries, i, t.Unix())
	return t.Unix()
}

// description is for the reader of the policy.
func (d *decoder) description(v syntax.Value) { d.Expect(v, syntax.String) }
