package session

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/reason"
	"postern/rules"
)

const (
	// maxPending keeps a client from burying an operator, and maxHeld bounds the flows that wait.
	maxPending = 32
	maxHeld    = 256
	// nextAddress is how soon a refused client tries the name's next address, which is no new question.
	nextAddress = 200 * time.Millisecond
)

// Pending is a question that waits for an operator.
type Pending struct {
	// Event is the first flow that raised it, and Times counts all.
	Event
	Awaited        judge.Approval
	ID             string
	Times          int
	Since, Expires time.Time

	timer *time.Timer
	// done is closed once outcome is set. That is empty if the flows are to be judged again.
	done    chan struct{}
	outcome rules.Reason
}

// approvals holds a session's questions and approvals. The calls of one session share it.
type approvals struct {
	mu       sync.Mutex
	pending  map[judge.Approval]*Pending
	held     int
	approved judge.Approvals
	// given holds the questions that got a yes.
	given []Pending
	// refused is the latest question that got a no.
	refused *Pending
}

func newApprovals() *approvals {
	return &approvals{pending: map[judge.Approval]*Pending{}, approved: judge.Approvals{}}
}

// Approved is how the judge reads them.
func (a *approvals) Approved(asked judge.Approval) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.approved[asked]
}

// Settle holds a flow that an ask rule matches until there is an answer, and
// returns the decision then. That is never Ask, and is yet to be recorded.
func (s *Session) Settle(ctx context.Context, e Event) Event {
	for e.Carry == judge.Hold {
		e.Program = s.program(e)
		outcome := s.hold(ctx, e)
		if outcome != "" {
			e.Decision, e.Carry = rules.Decision{Rule: e.Rule, Reason: outcome}, judge.Refuse
			break
		}
		e = s.Judge(e.Question)
	}
	return e
}

func (s *Session) hold(ctx context.Context, e Event) rules.Reason {
	a, q := s.approvals, judge.Judge{Policy: e.policy}.Awaited(e.Flow)
	a.mu.Lock()
	p := a.pending[q]
	isNew := p == nil
	switch last := a.refused; {
	case s.Killed() != nil:
		a.mu.Unlock()
		return reason.Killed
	case a.approved[q], e.policy != s.Policy():
		a.mu.Unlock()
		return ""
	case isNew && last != nil && last.Awaited == q && last.Address != e.Address && time.Since(last.Expires) < nextAddress:
		a.mu.Unlock()
		return last.outcome
	case a.held == maxHeld, isNew && len(a.pending) == maxPending:
		a.mu.Unlock()
		return reason.Limit
	case isNew:
		timeout := e.policy.Timeout(e.Rule)
		p = &Pending{Event: e, Awaited: q, ID: NewID()[:8], Since: time.Now(), Expires: time.Now().Add(timeout), done: make(chan struct{})}
		p.timer, a.pending[q] = time.AfterFunc(timeout, func() { a.answer(p.ID, reason.AskTimeout) }), p
	}
	p.Times++
	a.held++
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.held--
	}()
	if isNew {
		e.Detail, e.Method, e.Path = p.ID, q.Method, s.masked(q.Path)
		if s.Record(e).Verdict != rules.Ask {
			a.answer(p.ID, reason.Killed)
		} else if s.config.OnAsk != nil {
			s.config.OnAsk()
		}
	}
	select {
	case <-p.done:
		return p.outcome
	case <-ctx.Done():
		return reason.Unanswered
	}
}

// masked hides the secrets in a path that has not been screened.
func (s *Session) masked(path string) string {
	if path == "" {
		return ""
	}
	return s.Inspector().Signatures().Mask(path)
}

// answer ends the question with that identifier, or with "" all of them.
func (a *approvals) answer(id string, outcome rules.Reason) (answered *Pending) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for q, p := range a.pending {
		if id != "" && p.ID != id {
			continue
		}
		delete(a.pending, q)
		p.timer.Stop()
		answered = p
		if outcome == reason.Approved {
			a.approved.Add(q)
			a.given = append(a.given, *p)
		} else if outcome != "" {
			p.outcome, p.Expires, a.refused = outcome, time.Now(), p
		}
		close(p.done)
	}
	return answered
}

// abandon refuses the questions of a client that has ended, which nobody should be asked any more.
func (a *approvals) abandon() { a.answer("", reason.Unanswered) }

// review lets go of the questions that a new policy no longer asks.
func (a *approvals) review(s *Session) {
	for _, p := range s.Pending() {
		if p.policy.ToolName() == s.tool && s.Judge(p.Question).Verdict != rules.Ask {
			a.answer(p.ID, "")
		}
	}
}

// Answer approves or rejects a pending question, and returns it. It reports false if there is none of that identifier.
func (s *Session) Answer(id string, approve bool) (Pending, bool) {
	list := s.Pending()
	i := slices.IndexFunc(list, func(p Pending) bool { return p.ID == id })
	outcome := reason.Rejected
	if approve {
		outcome = reason.Approved
	}
	if i < 0 || s.approvals.answer(id, outcome) == nil {
		return Pending{}, false
	}
	// The flows have records of their own, unless their client has given up.
	s.noteAnswer(list[i], string(outcome))
	return list[i], true
}

func (s *Session) noteAnswer(p Pending, answer string) {
	p.Method, p.Path = p.Awaited.Method, s.masked(p.Awaited.Path)
	entry := s.entry(p.Event)
	entry.Kind, entry.Verdict, entry.Reason, entry.Detail = audit.Session, "", answer, p.ID
	_ = s.config.Log.Write(entry) // a failed log refuses the flows
}

// Grant takes over an approval that was given at another node.
func (s *Session) Grant(id, rule string, since time.Time, approved judge.Approval) {
	a, p := s.approvals, Pending{ID: id, Awaited: approved, Since: since}
	p.Flow, p.Rule = approved.Flow(), rule
	s.taints.changing.Lock()
	defer s.taints.changing.Unlock()
	if slices.ContainsFunc(s.Taints(), func(t Taint) bool { return t.Spares != id && !since.After(t.Time) }) {
		return
	}
	a.mu.Lock()
	isNew, waiting := !slices.ContainsFunc(a.given, func(given Pending) bool { return given.ID == id }), a.pending[approved]
	if isNew {
		a.approved.Add(approved)
		a.given = append(a.given, p)
	}
	a.mu.Unlock()
	if isNew {
		s.noteAnswer(p, string(reason.Approved))
	}
	if waiting != nil {
		a.answer(waiting.ID, "")
	}
}

// behind is the identifier of the approval on which a flow rests.
func (a *approvals) behind(j judge.Judge, f rules.Flow) string {
	byName, byAddress := j.Awaited(f), judge.Approval{Address: f.Address, Port: f.Port, Protocol: f.Protocol}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.given {
		if p.Awaited == byName || p.Awaited == byAddress {
			return p.ID
		}
	}
	return ""
}

// Approvals lists the questions that got a yes which still holds.
func (s *Session) Approvals() []Pending {
	s.approvals.mu.Lock()
	defer s.approvals.mu.Unlock()
	return slices.Clone(s.approvals.given)
}

// Withdraw takes an approval back, and cuts the flows that rest on it. It reports false if there is none of that identifier.
func (s *Session) Withdraw(id string) (revoked int, found bool) {
	withdrawn := s.approvals.withdraw(func(p Pending) bool { return p.ID == id })
	if withdrawn == nil {
		return 0, false
	}
	s.noteAnswer(withdrawn[0], "withdrawn")
	return s.Review(), true
}

func (a *approvals) withdraw(which func(Pending) bool) (withdrawn []Pending) {
	a.mu.Lock()
	defer a.mu.Unlock()
	given := a.given
	a.given, a.approved = nil, judge.Approvals{}
	for _, p := range given {
		if which(p) {
			withdrawn = append(withdrawn, p)
		} else {
			a.given = append(a.given, p)
			a.approved.Add(p.Awaited)
		}
	}
	return withdrawn
}

// Pending lists the questions that wait, the oldest first.
func (s *Session) Pending() (list []Pending) {
	s.approvals.mu.Lock()
	defer s.approvals.mu.Unlock()
	for p := range maps.Values(s.approvals.pending) {
		list = append(list, *p)
	}
	slices.SortFunc(list, func(a, b Pending) int { return a.Since.Compare(b.Since) })
	return list
}
