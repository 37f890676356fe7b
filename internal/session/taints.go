package session

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/audit"
	"postern/internal/lang/outline"
	"postern/internal/reason"
	"postern/rules"
)

// Taint says that a session has used something. Its JSON is a stored format.
type Taint struct {
	ID   string    `json:"id"`
	Name string    `json:"name"`
	Rule string    `json:"rule"`
	Time time.Time `json:"time"`
	// Spares is the approval on which the tainting flow itself rests, if any.
	Spares string `json:"spares,omitempty"`
}

func (t Taint) String() string {
	return fmt.Sprintf("tainted %q by %+q at %s", t.Name, t.Rule, t.Time.Format(time.RFC3339))
}

// taints holds a session's. Its calls share it.
type taints struct {
	// changing is held until what a change forbids has been cut. viewing is held while a policy is put in force.
	changing, viewing sync.Mutex
	now               atomic.Pointer[carried]
}

// carried never changes.
type carried struct {
	list []Taint
	// sealed holds the names that an answer need not wait for.
	names, sealed outline.Taints
}

func newTaints() *taints {
	t := new(taints)
	t.now.Store(new(carried))
	return t
}

func (t *taints) store(list []Taint, sealed outline.Taints) {
	now := &carried{list: list}
	for _, one := range list {
		now.names = now.names.With(outline.Taints(one.Name))
		if sealed.Has(one.Name) {
			now.sealed = now.sealed.With(outline.Taints(one.Name))
		}
	}
	t.now.Store(now)
}

// Taints lists the session's, the oldest first. The caller must not change the list.
func (s *Session) Taints() []Taint { return s.taints.now.Load().list }

// Supposed is the taints that the session is judged with. A node that may have missed one supposes all.
func (s *Session) Supposed(policy *rules.Policy) outline.Taints {
	if s.config.Unsure != nil && s.config.Unsure.Load() {
		return policy.Taints()
	}
	return s.taints.now.Load().names
}

// Taint puts one in force, withdraws the approvals that came before it, and returns once all that it forbids is cut.
func (s *Session) Taint(t Taint) {
	s.taints.changing.Lock()
	defer s.taints.changing.Unlock()
	s.root().taint(t)
}

func (s *Session) taint(t Taint) {
	now := s.taints.now.Load()
	if slices.ContainsFunc(now.list, func(other Taint) bool { return other.ID == t.ID }) {
		return
	}
	s.taints.store(append(slices.Clip(now.list), t), now.sealed)
	s.noteTaint("tainted", t)
	for _, p := range s.approvals.withdraw(func(p Pending) bool { return p.ID != t.Spares }) {
		s.noteAnswer(p, "withdrawn")
	}
	s.Refresh()
}

// Untaint clears the taints of those identifiers, and cuts the flows that would give them again.
func (s *Session) Untaint(ids ...string) {
	s.taints.changing.Lock()
	defer s.taints.changing.Unlock()
	now, kept := s.taints.now.Load(), []Taint(nil)
	for _, t := range now.list {
		if slices.Contains(ids, t.ID) {
			s.noteTaint("untainted", t)
		} else {
			kept = append(kept, t)
		}
	}
	s.taints.store(kept, now.sealed)
	s.Refresh()
}

func (s *Session) noteTaint(what string, t Taint) {
	_ = s.config.Log.Write(audit.Entry{ // a failed log refuses the flow
		Decision: audit.Decision{Session: s.config.ID, Kind: audit.Session, Reason: what, Rule: t.Rule}, Taints: []string{t.Name},
	})
}

// AwaitsTaint reports whether Absorb would have work to do.
func (s *Session) AwaitsTaint(e Event) bool {
	return e.Taints != "" && e.Verdict == rules.Allow && !s.taints.now.Load().sealed.Covers(e.Taints) && s.Killed() == nil
}

// Absorb gives the session the taints of an allowed event, and returns the event as it stands under them.
// It returns when no byte of an answer could leave by a way that they forbid, so it may wait for the disk and for other nodes.
func (s *Session) Absorb(e Event) Event {
	if !s.AwaitsTaint(e) {
		return e
	}
	if e.Forwarded { // its caller cannot wait, and has been overtaken by an operator
		return e.Refused(reason.TaintUnshared)
	}
	root, list := s.root(), s.give(e)
	if s.config.Seal != nil {
		if err := s.config.Seal(root, list); err != nil {
			e = e.Refused(reason.TaintUnshared)
			e.Cause = err.Error()
			return e
		}
	}
	s.seal(list)
	if e.policy != nil {
		if now := s.Judge(e.Question); now.Verdict != rules.Allow {
			e = e.Refused(rules.ReasonTainted)
			e.Rule = now.Rule
		}
	}
	return e
}

func (s *Session) give(e Event) []Taint {
	s.taints.changing.Lock()
	defer s.taints.changing.Unlock()
	t := Taint{Rule: e.Rule, Time: time.Now().UTC()}
	if e.Kind == audit.Tool {
		t.Rule = "tool." + e.Tool
	}
	if e.Reason == reason.Approved {
		t.Spares = s.approvals.behind(s.judge(), e.Flow)
	}
	for _, t.Name = range e.Taints.List() {
		if !s.taints.now.Load().names.Has(t.Name) {
			t.ID = NewID()
			if e.policy != nil {
				t.Rule = s.judge().Giver(&e.Plan, t.Name)
			}
			s.root().taint(t)
		}
	}
	return s.Taints()
}

func (s *Session) seal(list []Taint) {
	s.taints.changing.Lock()
	defer s.taints.changing.Unlock()
	now := s.taints.now.Load()
	sealed := now.sealed
	for _, t := range list {
		if slices.Contains(now.list, t) { // an operator may have cleared it meanwhile
			sealed = sealed.With(outline.Taints(t.Name))
		}
	}
	s.taints.store(now.list, sealed)
}

// Cause says which rule tainted the session, and when.
func (s *Session) Cause() string {
	var each []string
	for _, t := range s.Taints() {
		each = append(each, t.String())
	}
	if s.config.Unsure != nil && s.config.Unsure.Load() {
		each = append(each, "taken for tainted while this gateway has no lease in etcd")
	}
	return "the session was " + strings.Join(each, ", and ")
}
