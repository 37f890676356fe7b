// Package signature finds secrets, and ways of leaking them, in text. It must
// never hand back what it found: a match is a name and a place.
package signature

import (
	"regexp"
	"slices"
	"strings"
)

// Action is what a match leads to.
type Action uint8

// The actions. The zero Action refuses.
const (
	Deny Action = iota
	Kill
	Off
)

// Signature is a named pattern.
type Signature struct {
	Name string
	// Pattern is nil in a built-in signature, and in a policy's block that only sets the action of one.
	Pattern *regexp.Regexp
	Action  Action
	// Technique says that the pattern is a way of leaking, and not itself a secret.
	Technique bool
	// Token says that it is a built-in format of credentials, which a client may rightly present.
	Token bool

	// harmless, if set, is given a match and the text before it.
	harmless func(before, match []byte) bool
}

// Literal is the signature of one known secret.
func Literal(name, secret string) Signature {
	return Signature{Name: name, Pattern: regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(secret, "\uFFFD")))}
}

// Match is where a signature was found. If it was found encoded, that is the whole encoded stretch.
type Match struct {
	*Signature
	Start, End int
}

// Worst picks a match that kills, if there is one, or else the first. There must be a match.
func Worst(matches []Match) Match {
	return matches[max(0, slices.IndexFunc(matches, func(m Match) bool { return m.Action == Kill }))]
}

// Mask replaces each secret among the matches of text by its signature's name.
func Mask(text string, matches []Match) string {
	var masked strings.Builder
	done := 0
	for _, m := range matches {
		if m.Technique {
			continue
		}
		if m.Start >= done {
			masked.WriteString(text[done:m.Start] + "[masked: " + m.Name + "]")
		}
		done = max(done, m.End)
	}
	return masked.String() + text[done:]
}
