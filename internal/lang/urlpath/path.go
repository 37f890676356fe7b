// Package urlpath gives a request's path one spelling, and matches it against
// patterns. It must never pass a path that servers could resolve differently.
package urlpath

import (
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"
)

const upperHex = "0123456789ABCDEF"

func unreserved(b byte) bool {
	return b >= 'a' && b <= 'z' || b >= 'A' && b <= 'Z' || b >= '0' && b <= '9' || strings.IndexByte("-._~", b) >= 0
}

// spell decodes the unreserved characters, and escapes in upper case what a path cannot hold.
func spell(path string) (string, error) {
	var spelled []byte
	for i := 0; i < len(path); i++ {
		b, literal := path[i], strings.IndexByte("/!$&'()*+,;=:@", path[i]) >= 0
		if b == '%' {
			n, err := strconv.ParseUint(path[i+1:min(i+3, len(path))], 16, 8)
			if err != nil || i+2 >= len(path) {
				return "", errors.New("has a % that is not an escape")
			}
			b, i = byte(n), i+2
		}
		if literal || unreserved(b) {
			spelled = append(spelled, b)
		} else {
			spelled = append(spelled, '%', upperHex[b>>4], upperHex[b&15])
		}
	}
	return string(spelled), nil
}

// Normalize returns a path in the form in which it is judged and sent on. An error completes "the path ...".
func Normalize(path string) (string, error) {
	if path == "" {
		return "/", nil
	}
	path, err := spell(path)
	if err != nil {
		return "", err
	}
	if path[0] != '/' {
		return "", errors.New("does not begin with /")
	}
	ambiguous := errors.New("has a dot segment that some servers see and others do not")
	var kept []string
	segments := strings.Split(path[1:], "/")
	for i, segment := range segments {
		switch {
		case segment == ".." && len(kept) > 0:
			if strings.Contains(loosen(kept[len(kept)-1]), "/") {
				return "", ambiguous
			}
			kept = kept[:len(kept)-1]
		case isDots(segment):
		case strings.ContainsAny(segment, "%;") && slices.ContainsFunc(strings.Split(loosen(segment), "/"), isDots):
			return "", ambiguous
		default:
			kept = append(kept, segment)
			continue
		}
		if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/"), nil
}

func isDots(segment string) bool { return segment == "." || segment == ".." }

// AppendUnescaped leaves a bad escape as it is and goes on, where net/url would give up, so that one cannot hide the others.
func AppendUnescaped(into, text []byte) []byte {
	for i := 0; i < len(text); i++ {
		b := [1]byte{text[i]}
		if text[i] == '%' && i+2 < len(text) {
			if _, err := hex.Decode(b[:], text[i+1:i+3]); err == nil {
				i += 2
			}
		}
		into = append(into, b[0])
	}
	return into
}

func decode(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	return string(AppendUnescaped(nil, []byte(text)))
}

// loosen reads a path as the most lenient server would: decoded twice, with a
// backslash for a slash, and each segment ending at a semicolon or a NUL.
func loosen(path string) string {
	segments := strings.Split(strings.ReplaceAll(decode(decode(path)), `\`, "/"), "/")
	for i, segment := range segments {
		if end := strings.IndexAny(segment, ";\x00"); end >= 0 {
			segments[i] = segment[:end]
		}
	}
	return strings.Join(segments, "/")
}

// Loose returns what a lenient server could take a normalised path for. A rule
// that refuses looks at that too, or //admin would get past /admin.
func Loose(path string) string {
	if !strings.ContainsAny(path, "%;") && !strings.Contains(path, "//") {
		return path
	}
	loose, _ := spell(strings.ReplaceAll(loosen(path), "%", "%25")) // every % is now an escape
	for strings.Contains(loose, "//") {
		loose = strings.ReplaceAll(loose, "//", "/")
	}
	return loose
}

// AsksToPush reports whether a query names git's push service.
func AsksToPush(query string) bool {
	query = decode(decode(query))
	return strings.Contains(query, "service") && strings.Contains(query, "git-receive-pack")
}
