package session

import (
	"cmp"
	"fmt"
	"net/netip"
	"runtime/debug"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/reason"
	"postern/rules"
)

// Recover must be deferred by whatever serves a connection, a packet or a lookup. After a
// panic it records the fault with its stack, and calls end, which closes that flow alone.
// about may be nil. It is a pointer to keep the stack of a goroutine that only waits at its least.
func (s *Session) Recover(about *rules.Flow, end func()) {
	fault := recover()
	if fault == nil {
		return
	}
	defer end()
	e := Refusal(audit.Flow, *cmp.Or(about, new(rules.Flow)), reason.InternalError)
	e.Detail = fmt.Sprintf("%v\n%s", fault, debug.Stack())
	s.Record(e)
	if s.config.Notify != nil && !s.faulted.Swap(true) {
		s.config.Notify(fmt.Sprintf("a fault of postern's own closed a flow: %v: the audit log has its stack, under the reason %s", fault, reason.InternalError))
	}
}

// Probe takes each lock that a decision of the session needs, and so does not return while one is stuck.
func (s *Session) Probe() {
	somewhere := netip.AddrFrom4(standInBase)
	s.Judge(s.At(s.About(judge.Direct, rules.Flow{Address: somewhere, Protocol: rules.TCP}), somewhere.Next()))
	s.approvals.Approved(judge.Approval{})
	s.ledger.Move(nil, nil)
	s.Unreserve(0)
	_ = s.config.Log.Err()

	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.flows {
		f.leadsOut()
	}
}
