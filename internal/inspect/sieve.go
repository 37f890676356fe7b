package inspect

import (
	"errors"
	"io"
)

const pieceSize = 64 << 10

// sieve passes a stream on piece by piece, in constant memory, once look has seen each.
type sieve struct {
	source io.Reader
	// look may change the window. It says how many of its last bytes it must see
	// again with the next piece, and how many of those must not be passed on yet.
	look   func(window []byte, last bool) (keep, hold int, err error)
	window []byte
	// window[sent:ready] is yet to be passed on.
	sent, ready, keep int
	err               error
}

// newSieve takes the stream's size, or -1, and the most that look will keep.
func newSieve(source io.Reader, size int64, maxKeep int, look func([]byte, bool) (int, int, error)) *sieve {
	room := pieceSize + maxKeep
	if size >= 0 && size <= pieceSize {
		room = int(size) + 1
	}
	return &sieve{source: source, look: look, window: make([]byte, 0, room)}
}

// fill takes in the next piece, or with whole all that there is room for.
func (s *sieve) fill(whole bool) {
	dropped := len(s.window) - s.keep
	s.window, s.sent = s.window[:copy(s.window, s.window[dropped:])], s.sent-dropped
	for more := true; more; more = whole && s.err == nil && len(s.window) < cap(s.window) {
		var n int
		n, s.err = s.source.Read(s.window[len(s.window):cap(s.window)])
		s.window = s.window[:len(s.window)+n]
	}
	last := errors.Is(s.err, io.EOF)
	keep, hold, err := s.look(s.window, last)
	switch {
	case err != nil:
		s.err, hold = err, len(s.window)
	case last:
		hold = 0
	}
	s.keep, s.ready = min(keep, len(s.window)), max(s.sent, len(s.window)-hold)
}

func (s *sieve) Read(buffer []byte) (int, error) {
	for s.sent == s.ready && s.err == nil {
		s.fill(false)
	}
	n := copy(buffer, s.window[s.sent:s.ready])
	s.sent += n
	if s.sent < s.ready {
		return n, nil
	}
	return n, s.err
}
