package session

import (
	"cmp"
	"maps"
	"slices"

	"postern/internal/audit"
)

// Child begins the part of a session that is one tool call. It has its own
// policy, pins and flows, and the parent's identifier, log, budgets, taints and approvals. A kill of either kills both.
func (s *Session) Child(config Config) *Session {
	config.ID, config.Log, config.Inspector, config.Descriptors = s.config.ID, s.config.Log, s.config.Inspector, s.config.Descriptors
	config.Unsure, config.Seal = s.config.Unsure, s.config.Seal
	child := newSession(config, s.taints)
	child.parent, child.tool, child.ledger = s, config.Policy.ToolName(), s.ledger
	child.approvals, child.suffixes = s.approvals, s.suffixes
	child.call.Store(s.call.Load())
	s.mu.Lock()
	s.children[child] = struct{}{}
	s.mu.Unlock()
	child.adopt(nil) // a taint may have come in between
	if e := s.Killed(); e != nil {
		child.kill(*e, false)
	}
	return child
}

func (s *Session) root() *Session { return cmp.Or(s.parent, s) }

// Children lists the calls that are under way.
func (s *Session) Children() []*Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.children))
}

// BeginCall gives a new identifier to the records of tools, and to those of the children to come.
func (s *Session) BeginCall() { s.call.Store(new(NewID()[:8])) }

func (s *Session) currentCall() string {
	if id := s.call.Load(); id != nil {
		return *id
	}
	return ""
}

// RecordCallEnd writes a tool call's last record.
func (s *Session) RecordCallEnd(tool string, status int) {
	_ = s.config.Log.Write(audit.Entry{ // a failed log refuses the next call
		Decision: audit.Decision{Session: s.config.ID, Kind: audit.Tool, Reason: "ended", Tool: tool, Call: s.currentCall()}, Exit: &status,
	})
}

// spread passes on a kill that has been recorded.
func (s *Session) spread(e Event) {
	if s.parent != nil {
		s = s.parent
		s.kill(e, false)
	}
	for _, child := range s.Children() {
		child.kill(e, false)
	}
}

func (s *Session) leaveParent() {
	if s.parent != nil {
		s.parent.mu.Lock()
		defer s.parent.mu.Unlock()
		delete(s.parent.children, s)
	}
}
