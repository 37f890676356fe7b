// Package signature finds secrets, and ways of leaking them, in text. It must
// never hand back what it found: a match is a name and a place.
package signature

import (
	"cmp"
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
	// Pattern is nil in a policy's block that only sets the action of a built-in signature.
	Pattern *regexp.Regexp
	Action  Action
	// Technique says that the pattern is a way of leaking, and not itself a secret.
	Technique bool
}

// Literal is the signature of one known secret.
func Literal(name, secret string) Signature {
	return Signature{Name: name, Pattern: regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(secret, "\uFFFD")))}
}

// Set is the signatures in force. It is safe for concurrent use.
type Set []Signature

// NewSet joins the built-in signatures and further ones.
func NewSet(more ...Signature) Set {
	set := Set(builtIn())
	for _, s := range more {
		if s.Pattern != nil {
			set = append(set, s)
		}
	}
	for _, s := range more {
		for i := range set {
			if s.Pattern == nil && set[i].Name == s.Name {
				set[i].Action = s.Action
			}
		}
	}
	return slices.DeleteFunc(set, func(s Signature) bool { return s.Action == Off })
}

// Secrets leaves the techniques out.
func (set Set) Secrets() Set {
	return slices.DeleteFunc(slices.Clone(set), func(s Signature) bool { return s.Technique })
}

// Match is where a signature was found. If it was found encoded, that is the whole encoded stretch.
type Match struct {
	*Signature
	Start, End int
}

// Find lists the matches in the order of their starts.
func (set Set) Find(text []byte) []Match {
	var matches []Match
	set.find(text, maxLayers, func(m Match) { matches = append(matches, m) })
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Or(a.Start-b.Start, b.End-a.End) })
	return matches
}

func (set Set) find(text []byte, layers int, found func(Match)) {
	for i := range set {
		if s := &set[i]; layers == maxLayers || !s.Technique {
			for _, at := range s.Pattern.FindAllIndex(text, -1) {
				found(Match{s, at[0], at[1]})
			}
		}
	}
	if layers > 0 {
		decodings(text, func(decoded []byte, start, end int) {
			set.find(decoded, layers-1, func(m Match) { found(Match{m.Signature, start, end}) })
		})
	}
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
