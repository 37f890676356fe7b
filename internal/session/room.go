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

// Room shares a process's descriptors among its sessions, so that no client can
// take the last from the supervisor or from the others. A nil Room has no limit.
type Room struct {
	mu   sync.Mutex
	free int
	held map[*Session]int
}

// NewRoom takes the process's limit on descriptors.
func NewRoom(descriptors uint64) *Room {
	n := int(min(descriptors, math.MaxInt32))
	return &Room{free: n - n/16 - reservedDescriptors, held: map[*Session]int{}}
}

// Reserve reports whether the session may open n more sockets. If so, Unreserve must follow.
func (s *Session) Reserve(n int) bool {
	r := s.config.Room
	if r == nil || n == 0 {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if n > r.free || s.config.Gateway && r.held[s]+n > greed*(r.free-n) {
		return false
	}
	r.free -= n
	r.held[s] += n
	return true
}

// Unreserve gives back what Reserve took.
func (s *Session) Unreserve(n int) {
	r := s.config.Room
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.free += n
	r.held[s] -= n
	if r.held[s] == 0 {
		delete(r.held, s)
	}
}
