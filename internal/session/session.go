// Package session holds one agent's state: its pins, its live flows, its budgets
// and its kill switch. It must never hand back an Allow that is not in the audit log,
// or any Allow after a kill.
package session

import (
	"cmp"
	"crypto/rand"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/judge"
	"postern/internal/lang/budget"
	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/rules"
)

// Config is what a session is made from.
type Config struct {
	ID     string
	Policy *rules.Policy
	Log    *audit.Log
	Own    *address.Own
	// Story is for the session's first record, which gets the policy's hash too.
	Story audit.Story
	// Inspector holds what was prepared for the policy in force. A supervisor's sessions share it.
	Inspector *atomic.Pointer[inspect.Inspector]
	// Descriptors, if set, is shared by all the sessions of a process.
	Descriptors *Descriptors
	// Hosts holds the names that the client resolves without a lookup.
	Hosts map[rules.Name][]netip.Addr
	// Gateway says that flows have a source: the session is one of several clients.
	Gateway bool
	// Client, if set, finds the block of the session's machine in a policy. Monitor says that it is only watched, whatever that says.
	Client  func(*rules.Policy) outline.Client
	Monitor bool
	// PeerAt, if set, says who is at an address.
	PeerAt func(netip.Addr) judge.Peer
	// PinsLost, if set, reports whether the client may hold answers that the session knows nothing of.
	PinsLost func() bool
	// Unsure, if set and true, says that the session may have taints that nobody here knows of. Refresh must follow a change.
	Unsure *atomic.Bool
	// Seal, if set, returns when a session's taints hold beyond this process too.
	Seal func(*Session, []Taint) error
	// Program, if set, names what has a socket of the client's, within so long, or else is empty.
	Program func(judge.Socket, time.Duration) string
	// OnAsk, if set, is called when a new question waits. It must not block.
	OnAsk func()
	// Notify, if set, tells the user of a fault.
	Notify func(string)
	// AfterKill, if set, is called once a kill has cut the flows and is recorded.
	AfterKill func(*Session, Event)
	// OnKill, if set, is called before flows are cut. It must not block or use the session.
	OnKill func()
	// Dead, if set, is closed when a kill has ended the client. No verdict is
	// returned between the two, so that the client cannot act on its refusal.
	Dead <-chan struct{}
}

// Session is safe for concurrent use.
type Session struct {
	config    Config
	policy    atomic.Pointer[rules.Policy]
	pins      *pins
	ledger    *budget.Ledger
	approvals *approvals
	taints    *taints
	suffixes  *suffixes
	standIns  standIns
	killed    atomic.Pointer[Event]
	faulted   atomic.Bool
	// leaving counts the flows that have given way, and still hold a socket. lastLeft is when the latest did.
	leaving  atomic.Int32
	lastLeft atomic.Pointer[time.Time]
	// parent and tool are set for one call of a tool.
	parent *Session
	tool   string
	call   atomic.Pointer[string]

	mu       sync.Mutex
	flows    map[*Flow]struct{}
	yielding queues
	children map[*Session]struct{}
	ended    bool
	refusals tally
	lastFlow uint64
	open     sync.WaitGroup
}

// NewID makes an identifier that no other session has had.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Start begins a session and records that it did.
func Start(config Config) (*Session, error) {
	s := newSession(config, newTaints())
	config.Story.Policy = s.Policy().Parts().Hash
	return s, s.Tell(audit.Session, "started", "", config.Story)
}

func newSession(config Config, t *taints) *Session {
	s := &Session{config: config, taints: t, pins: newPins(config.Hosts), flows: map[*Flow]struct{}{}, children: map[*Session]struct{}{}}
	s.ledger, s.approvals, s.suffixes = newLedger(config.Gateway), newApprovals(), new(suffixes)
	s.adopt(config.Policy)
	s.config.Policy = nil
	return s
}

// End cuts the flows that are left, and waits until their owners have closed them.
func (s *Session) End() {
	s.mu.Lock()
	s.ended = true
	for f := range s.flows {
		f.release(f.busy.Load())
	}
	s.mu.Unlock()
	s.open.Wait()
	if s.parent == nil {
		s.approvals.abandon()
	}
	s.leaveParent()
}

// RecordEnd writes the session's last record, with an exit status if it has one.
func (s *Session) RecordEnd(status *int) error {
	how := "ended"
	if s.Killed() != nil {
		how = "killed"
	}
	return s.config.Log.Write(audit.Entry{Decision: audit.Decision{Session: s.config.ID, Kind: audit.Session, Reason: how}, Exit: status})
}

// Policy is the policy in force.
func (s *Session) Policy() *rules.Policy { return s.policy.Load() }

// Inspector is what the session's requests are inspected with.
func (s *Session) Inspector() *inspect.Inspector { return s.config.Inspector.Load() }

// SetInspector must come before SetPolicy, so that no rule is in force without its means.
func (s *Session) SetInspector(in *inspect.Inspector) { s.config.Inspector.Store(in) }

// ID is the session's name in the audit log.
func (s *Session) ID() string { return s.config.ID }

// Note records something that happened to the session or its policy, and was no decision.
func (s *Session) Note(kind audit.Kind, reason, detail string) {
	_ = s.config.Log.Write(audit.Entry{Decision: audit.Decision{Session: s.config.ID, Kind: kind, Reason: reason}, Detail: ascii(detail)}) // a failed log refuses the next flow
}

// Tell is Note for the beginning of something.
func (s *Session) Tell(kind audit.Kind, reason, detail string, story audit.Story) error {
	return s.config.Log.Write(audit.Entry{Decision: audit.Decision{Session: s.config.ID, Kind: kind, Reason: reason}, Detail: ascii(detail), Story: &story})
}

// Quarantine carries out a kill that an earlier supervisor, or another node, has recorded. It reports whether that was news.
func (s *Session) Quarantine(d rules.Decision) bool {
	if !s.kill(Decided(audit.Session, d), false) {
		return false
	}
	s.Note(audit.Session, "quarantined", d.Rule)
	return true
}

// Release undoes a kill. The pins stay, since the client still has those answers.
func (s *Session) Release() {
	s.killed.Store(nil)
	s.Note(audit.Session, "released", "")
}

// Killed returns what tripped the kill switch, or nil.
func (s *Session) Killed() *Event { return s.killed.Load() }

// Record audits a decision and acts on a kill. It returns the decision to obey,
// which is a refusal if a budget is spent, the session is dead or the log cannot be written.
func (s *Session) Record(e Event) rules.Decision { return s.record(s.Absorb(e), nil) }

// record charges for a new flow if it is given one.
func (s *Session) record(e Event, opened *Flow) rules.Decision {
	defer s.awaitDeath()
	if !s.config.Gateway {
		e.Source = netip.Addr{}
	}
	e.Tool = cmp.Or(e.Tool, s.tool)
	s.suffixes.add(e.Suffix)
	if e.Reason == rules.ReasonTainted {
		e.Cause = s.Cause()
	}
	if e.Verdict == rules.Allow && s.Killed() == nil {
		e.Decision = s.charge(&e, opened)
	}
	if e.Verdict != rules.Allow && (e.Verdict != rules.Ask || e.Kind != audit.DNS) {
		e.Program = s.program(e)
	}
	if e.Verdict == rules.Kill && !e.DryRun && s.kill(e, true) {
		s.spread(e)
		if s.config.AfterKill != nil {
			s.config.AfterKill(s, e)
		}
		return e.Decision
	}
	if s.Killed() != nil {
		e.Decision = rules.Decision{Reason: reason.Killed}
	}
	if err := s.config.Log.Write(s.entry(e)); err != nil && e.Verdict == rules.Allow {
		e.Decision = rules.Decision{Reason: reason.AuditFailed}
	}
	if e.Verdict != rules.Allow && e.Verdict != rules.Ask && e.Reason != reason.Closed && s.Killed() == nil {
		s.mu.Lock()
		s.refusals.add(e)
		s.mu.Unlock()
	}
	return e.Decision
}

// program finds out what is behind a refusal or a question. A kill cannot wait long for that,
// and a refusal must come before the client repeats its SYN.
func (s *Session) program(e Event) string {
	switch {
	case e.Program != "" || s.config.Program == nil || e.Question.From.Port == 0 || s.Killed() != nil:
		return e.Program
	case e.Verdict == rules.Kill && !e.DryRun:
		return s.config.Program(e.Question.From, 2*time.Millisecond)
	}
	return s.config.Program(e.Question.From, 500*time.Millisecond)
}

func (s *Session) awaitDeath() {
	if s.Killed() != nil && s.config.Dead != nil {
		<-s.config.Dead
	}
}

// kill reports whether this was the first kill. The lock keeps the records of
// the flows that it cuts behind its own.
func (s *Session) kill(e Event, record bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.killed.CompareAndSwap(nil, &e) {
		return false
	}
	if s.config.OnKill != nil {
		s.config.OnKill()
	}
	s.approvals.answer("", reason.Killed)
	for f := range s.flows {
		if !f.client.Load() && f.leadsOut() {
			f.release(true)
		}
	}
	if record {
		_ = s.config.Log.Write(s.entry(e)) // the kill stands, and Close reports the error
	}
	s.awaitDeath()
	for f := range s.flows {
		if f.leadsOut() {
			f.release(true)
		}
	}
	return true
}
