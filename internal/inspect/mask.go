package inspect

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"postern/rules"
)

// Mask overwrites secrets with stars. The length stays, so that no framing breaks.
type Mask []*echoes

// Mask is for the replies of one server. It is nil if no secret goes there.
func (in *Inspector) Mask(f rules.Flow) (m Mask) {
	for _, s := range in.secrets {
		if s.Concerns(f) {
			m = append(m, s.echoes)
		}
	}
	return m
}

func (m Mask) apply(text []byte) (keep, hold int) {
	for _, all := range m {
		begun, held := all.overwrite(text)
		keep, hold = max(keep, begun), max(hold, held)
	}
	return keep, hold
}

// Header masks values, and drops a header whose very name is a secret.
func (m Mask) Header(header http.Header) {
	for name, values := range header {
		for i, value := range values {
			text := []byte(value)
			m.apply(text)
			values[i] = string(text)
		}
		inName := func(e echo) bool {
			return len(e.text) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(string(e.text)))
		}
		if slices.ContainsFunc(m, func(all *echoes) bool { return slices.ContainsFunc(all.list, inName) }) {
			delete(header, name)
		}
	}
}

// Reader masks a stream.
func (m Mask) Reader(source io.Reader, size int64) io.Reader {
	longest := 0
	for _, all := range m {
		for i := range all.list {
			longest = max(longest, all.list[i].span())
		}
	}
	return newSieve(source, size, longest, func(window []byte, _ bool) (keep, hold int, err error) {
		keep, hold = m.apply(window)
		return keep, hold, nil
	})
}
