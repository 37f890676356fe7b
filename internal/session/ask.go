package session

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"postern/internal/audit"
	"postern/rules"
)

// The reasons of a flow that an ask rule held.
const (
	ReasonApproved   rules.Reason = "approved"
	ReasonRejected   rules.Reason = "rejected"
	ReasonAskTimeout rules.Reason = "ask_timeout"
)

const (
	// maxPending keeps a client from burying an operator, and maxHeld bounds the flows that wait.
	maxPending = 32
	maxHeld    = 256
	// nextAddress is how soon a refused client tries the name's next address, which is no new question.
	nextAddress = 200 * time.Millisecond
)

// question is what an approval covers: a name, or else an address, with a port.
type question struct {
	name     rules.Name
	address  netip.Addr
	port     uint16
	protocol rules.Protocol
}

func questionOf(f rules.Flow) question {
	if f.Name.IsValid() && !f.Unpinned {
		return question{name: f.Name, port: f.Port, protocol: f.Protocol}
	}
	return question{address: f.Address, port: f.Port, protocol: f.Protocol}
}

// Pending is a question that waits for an operator.
type Pending struct {
	// Event is the first flow that raised it, and Times counts all.
	Event
	ID             string
	Times          int
	Since, Expires time.Time

	timer *time.Timer
	// done is closed once outcome is set. That is empty if the flows are to be judged again.
	done    chan struct{}
	outcome rules.Reason
}

// desk holds a session's questions and approvals. The calls of one session share it.
type desk struct {
	mu       sync.Mutex
	pending  map[question]*Pending
	held     int
	approved map[question]bool
	names    map[rules.Name]bool
	// refused is the latest question that got a no.
	refused *Pending
}

func newDesk() *desk {
	return &desk{pending: map[question]*Pending{}, approved: map[question]bool{}, names: map[rules.Name]bool{}}
}

// answered turns the decision of an ask rule into an allow, if an operator has approved.
func (d *desk) answered(e Event) rules.Decision {
	if e.Verdict != rules.Ask {
		return e.Decision
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	nameless := e.Flow
	nameless.Name = rules.Name{}
	if e.Kind == audit.DNS && d.names[e.Name] || d.approved[questionOf(e.Flow)] || d.approved[questionOf(nameless)] {
		e.Verdict, e.Reason = rules.Allow, ReasonApproved
	}
	return e.Decision
}

// Settle holds a flow that an ask rule matches until there is an answer, and
// returns the decision then. That is never Ask, and is yet to be recorded.
func (s *Session) Settle(ctx context.Context, e Event) Event {
	for e.Verdict == rules.Ask {
		outcome := s.hold(ctx, e)
		if outcome != "" {
			e.Decision = rules.Decision{Rule: e.Rule, Reason: outcome}
			break
		}
		e = s.Judge(e.Flow)
	}
	return e
}

func (s *Session) hold(ctx context.Context, e Event) rules.Reason {
	d, q := s.desk, questionOf(e.Flow)
	d.mu.Lock()
	p := d.pending[q]
	isNew := p == nil
	switch last := d.refused; {
	case s.Killed() != nil, d.approved[q], e.policy != s.Policy():
		d.mu.Unlock()
		return map[bool]rules.Reason{true: ReasonKilled}[s.Killed() != nil]
	case isNew && last != nil && questionOf(last.Flow) == q && last.Address != e.Address && time.Since(last.Expires) < nextAddress:
		d.mu.Unlock()
		return last.outcome
	case d.held == maxHeld, isNew && len(d.pending) == maxPending:
		d.mu.Unlock()
		return ReasonLimit
	case isNew:
		timeout := e.policy.Timeout(e.Rule)
		p = &Pending{Event: e, ID: NewID()[:8], Since: time.Now(), Expires: time.Now().Add(timeout), done: make(chan struct{})}
		p.timer, d.pending[q] = time.AfterFunc(timeout, func() { d.answer(p.ID, ReasonAskTimeout) }), p
	}
	p.Times++
	d.held++
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.held--
	}()
	if isNew {
		e.Detail = p.ID
		if s.Record(e).Verdict != rules.Ask {
			d.answer(p.ID, ReasonKilled)
		}
	}
	select {
	case <-p.done:
		return p.outcome
	case <-ctx.Done():
		return ReasonClosed
	}
}

// answer ends the question with that identifier, or with "" all of them.
func (d *desk) answer(id string, outcome rules.Reason) (answered *Pending) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for q, p := range d.pending {
		if id != "" && p.ID != id {
			continue
		}
		delete(d.pending, q)
		p.timer.Stop()
		answered = p
		if outcome == ReasonApproved {
			d.approved[q], d.names[q.name] = true, true
		} else if p.outcome = outcome; outcome != "" {
			p.Expires, d.refused = time.Now(), p
		}
		close(p.done)
	}
	return answered
}

// abandon refuses the questions of a client that has ended, which nobody should be asked any more.
func (d *desk) abandon() { d.answer("", ReasonClosed) }

// review lets go of the questions that a new policy no longer asks.
func (d *desk) review(s *Session) {
	for _, p := range s.Pending() {
		if p.policy.ToolName() == s.tool && s.Judge(p.Flow).Verdict != rules.Ask {
			d.answer(p.ID, "")
		}
	}
}

// Answer approves or rejects a pending question, and returns it. It reports false if there is none of that identifier.
func (s *Session) Answer(id string, approve bool) (Pending, bool) {
	list := s.Pending()
	i := slices.IndexFunc(list, func(p Pending) bool { return p.ID == id })
	outcome := map[bool]rules.Reason{true: ReasonApproved, false: ReasonRejected}[approve]
	if i < 0 || s.desk.answer(id, outcome) == nil {
		return Pending{}, false
	}
	// The flows have records of their own, unless their client has given up.
	entry := s.entry(list[i].Event)
	entry.Kind, entry.Verdict, entry.Reason, entry.Detail = audit.Session, "", string(outcome), id
	_ = s.config.Log.Write(entry) // a failed log refuses the flows
	return list[i], true
}

// Pending lists the questions that wait, the oldest first.
func (s *Session) Pending() (list []Pending) {
	s.desk.mu.Lock()
	defer s.desk.mu.Unlock()
	for p := range maps.Values(s.desk.pending) {
		list = append(list, *p)
	}
	slices.SortFunc(list, func(a, b Pending) int { return a.Since.Compare(b.Since) })
	return list
}
