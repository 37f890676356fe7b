package proxy

import (
	"net/netip"
	"slices"

	"postern/internal/session"
	"postern/rules"
)

// naming is how much a stream's verdict depends on a name that it states.
type naming int

const (
	// nameUnread streams are allowed whatever they say.
	nameUnread naming = iota
	// nameOptional streams are dialed at once, and a name is judged if one comes.
	nameOptional
	// nameRequired streams are dialed only when they have stated an allowed name.
	nameRequired
	// nameEachRequest streams came to the explicit proxy, and have no destination of their own.
	nameEachRequest
)

// judgeAddress judges a stream of which only the destination is known. It reports whether that must wait.
func (st *stream) judgeAddress(f rules.Flow) (held bool) {
	st.judged, held = judgePacket(st.session, f, session.StatesName(f))
	if held {
		return true
	}
	st.naming = st.namingFor(f)
	if st.judged.Name.IsValid() && st.naming == nameOptional && session.StatesName(f) {
		st.naming = nameRequired
	}
	return false
}

// await waits for a held stream's approval, and dials. From then on, it is as a tunnel to what was approved.
func (st *stream) await() error {
	e, addresses, err := st.proxy.clear(st.flow.Context(), st.session, st.judged)
	if err == nil {
		st.out, err = dialAny(st.flow.Context(), st.session, e.Flow, addresses)
	}
	if err == nil {
		st.bind(st.out, e.Name.String())
	}
	return err
}

// judge waits for an operator if it has to.
func (st *stream) judge(f rules.Flow) session.Event { return st.settle(st.session.Judge(f)) }

func (st *stream) settle(e session.Event) session.Event {
	return st.session.Settle(st.flow.Context(), e)
}

func (st *stream) namingFor(f rules.Flow) naming {
	if st.session.PassesUnread(f) {
		return nameUnread
	}
	return nameOptional
}

// judgeStated judges a stream by its TLS server name or a Host header, which is
// empty if it has stated none.
func (st *stream) judgeStated(host string) session.Event {
	nameless := st.judged.Flow
	nameless.Name = rules.Name{}
	name, literal, err := rules.ParseHost(host)
	unnamed := host == "" || literal == nameless.Address
	switch {
	case unnamed && st.naming == nameRequired:
		return st.session.Judge(nameless).Refused(session.ReasonNameRequired)
	case unnamed:
		return st.judged
	case err != nil:
		e := st.session.Judge(nameless).Refused(session.ReasonMalformed)
		e.BadName = host
		return e
	case literal.IsValid():
		e := st.session.Judge(nameless)
		if e.Verdict != rules.Allow {
			e = e.Refused(rules.ReasonNameMismatch)
		}
		return e
	}

	f := nameless
	f.Name = name
	switch {
	case name == st.judged.Name: // a live flow outlives its pin
		return st.judge(f)
	case st.target.IsValid():
		f.Unpinned = true
		e := st.session.Judge(f)
		if e.Verdict == rules.Allow || e.Verdict == rules.Ask {
			e = e.Refused(rules.ReasonNameMismatch)
		}
		return e
	}
	return st.settle(st.session.JudgeStated(f))
}

// route lists the addresses to try for an allowed flow: the one that the client
// chose and then, if it never had the chance to see that fail, the name's others.
func (st *stream) route(f rules.Flow) []netip.Addr {
	if st.naming != nameRequired {
		return []netip.Addr{f.Address}
	}
	return append([]netip.Addr{f.Address}, allowed(st.session, f, slices.DeleteFunc(st.session.Pinned(f.Name),
		func(a netip.Addr) bool { return a == f.Address }))...)
}

// allowed keeps the addresses at which a flow would be admitted.
func allowed(s *session.Session, f rules.Flow, addresses []netip.Addr) []netip.Addr {
	var kept []netip.Addr
	for _, f.Address = range addresses {
		if s.Judge(f).Verdict == rules.Allow {
			kept = append(kept, f.Address)
		}
	}
	return kept
}
