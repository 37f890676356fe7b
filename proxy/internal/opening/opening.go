// Package opening tells from a client's first bytes what it speaks, and which
// name it states. It must give the same result however those bytes were split.
package opening

import (
	"bytes"
	"slices"
	"strings"
)

// MaxSize is the most that Classify reads.
const MaxSize = 64 << 10

// Kind is what the bytes so far turn out to be.
type Kind int

// The kinds of opening.
const (
	// Unsure bytes could become an HTTP request, but could as well be all that
	// some other protocol sends before it waits.
	Unsure Kind = iota
	// Partial bytes are plainly the start of a ClientHello or a request line.
	Partial
	// Opaque bytes are neither TLS nor HTTP/1.
	Opaque
	Malformed
	TLS
	HTTP
)

// Classify reads an opening. serverName is set for TLS, if the client sent one.
func Classify(data []byte) (kind Kind, serverName string) {
	data = data[:min(len(data), MaxSize)]
	switch {
	case len(data) == 0 || data[0] != recordHandshake && data[0] != recordAlert:
		kind = classifyText(data)
	case data[0] == recordHandshake && (len(data) == 1 || data[1] == 3):
		kind, serverName = classifyTLS(data)
	default:
		kind = classifyOddTLS(data)
		if len(data) == MaxSize && kind == Unsure {
			kind = Malformed
		}
	}
	if len(data) == MaxSize && kind == Partial {
		return Malformed, ""
	}
	return kind, serverName
}

// Shorten gives a few bytes that stand for a first line of MaxSize that is still Unsure:
// whatever follows, Classify makes the same of both. So a line of any length can be watched.
func Shorten(data []byte) (short []byte) {
	const kept = 16
	words := bytes.Fields(data)
	if len(words) > 3 {
		words = [][]byte{words[0], words[1], words[len(words)-1]}
	}
	for _, word := range words {
		short = append(append(short, ' '), word[:min(len(word), kept)]...)
	}
	if len(words) == 0 || !bytes.HasSuffix(data, words[len(words)-1]) {
		short = append(short, ' ')
	}
	return short
}

// classifyText calls anything HTTP that a lenient server might, so that the
// strict parser which comes next gets to refuse it.
func classifyText(data []byte) Kind {
	const space = " \t\r\v\f"
	line, _, whole := bytes.Cut(bytes.TrimLeft(data, space+"\n"), []byte("\n"))
	method, rest := line, []byte(nil)
	if i := bytes.IndexAny(line, space); i >= 0 {
		method, rest = line[:i], bytes.TrimLeft(line[i:], space)
	}
	if bytes.ContainsFunc(method, notToken) {
		return Opaque
	}
	hasTarget := bytes.HasPrefix(rest, []byte("/")) || bytes.HasPrefix(rest, []byte("http"))
	switch {
	case !whole && hasTarget && slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"}, string(method)):
		return Partial
	case !whole:
		return Unsure
	}
	words := bytes.Fields(rest)
	if len(words) < 2 || string(method) == "PRI" && string(words[len(words)-1]) == "HTTP/2.0" {
		return Opaque
	}
	if version := words[len(words)-1]; bytes.HasPrefix(bytes.ToUpper(version), []byte("HTTP/")) {
		return HTTP
	}
	return Opaque
}

func notToken(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}
