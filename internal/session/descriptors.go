package session

import (
	"math"
	"sync"
)

const (
	// A supervisor keeps this many descriptors, and a sixteenth of all, for its log, its state,
	// its listeners and the programs that it runs.
	reservedDescriptors = 64
	// greed is how many sockets a client may hold for each that is still free.
	greed = 3
)

// Descriptors shares a process's descriptors among its sessions, so that no client can
// take the last from the supervisor or from the others. Nil is no limit.
type Descriptors struct {
	mu   sync.Mutex
	free int
	held map[*Session]int
}

// NewDescriptors takes the process's limit on descriptors.
func NewDescriptors(descriptors uint64) *Descriptors {
	n := int(min(descriptors, math.MaxInt32))
	return &Descriptors{free: n - n/16 - reservedDescriptors, held: map[*Session]int{}}
}

// Reserve reports whether the session may open n more sockets. If so, Unreserve must follow.
func (s *Session) Reserve(n int) bool {
	d := s.config.Descriptors
	if d == nil || n == 0 {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if n > d.left(s) {
		return false
	}
	d.free -= n
	d.held[s] += n
	return true
}

// left is how many more the session may have. The caller holds the lock.
func (d *Descriptors) left(s *Session) int {
	if s.config.Gateway {
		return (greed*d.free - d.held[s]) / (greed + 1)
	}
	return d.free
}

func (s *Session) reservable() int {
	d := s.config.Descriptors
	if d == nil {
		return math.MaxInt
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.left(s)
}

// Unreserve gives back what Reserve took.
func (s *Session) Unreserve(n int) {
	d := s.config.Descriptors
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free += n
	d.held[s] -= n
	if d.held[s] == 0 {
		delete(d.held, s)
	}
}
