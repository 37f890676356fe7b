package proxy

import "sync"

// latest remembers at least the last size entries that it was given, and at most twice as many. It forgets
// half at once: a map that loses one entry for each that it gains doubles its memory as time goes on.
type latest[K, V comparable] struct {
	size int

	mu           sync.Mutex
	newer, older map[K]V
}

func (l *latest[K, V]) add(key K, value V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.newer) == l.size {
		clear(l.older)
		l.newer, l.older = l.older, l.newer
	}
	if l.newer == nil {
		l.newer = map[K]V{}
	}
	l.newer[key] = value
}

// get gives the zero value for a key that it does not know.
func (l *latest[K, V]) get(key K) V {
	l.mu.Lock()
	defer l.mu.Unlock()
	if value, found := l.newer[key]; found {
		return value
	}
	return l.older[key]
}
