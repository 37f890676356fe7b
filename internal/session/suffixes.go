package session

import (
	"slices"
	"sync/atomic"

	"postern/rules"
)

// suffixes holds the search suffixes that the judge has forgiven a session. The judge bounds them.
type suffixes struct{ names atomic.Pointer[[]rules.Name] }

func (s *suffixes) list() []rules.Name {
	if names := s.names.Load(); names != nil {
		return *names
	}
	return nil
}

func (s *suffixes) add(suffix rules.Name) {
	for suffix.IsValid() {
		before, known := s.names.Load(), s.list()
		if slices.Contains(known, suffix) || s.names.CompareAndSwap(before, new(append(slices.Clip(known), suffix))) {
			return
		}
	}
}
