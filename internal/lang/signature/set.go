package signature

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
)

// Set is the signatures in force. It is safe for concurrent use.
type Set struct {
	list []prefixed
	// openers has a bit for each pair of bytes that a prefix begins with.
	openers *[1 << 16 / 64]uint64
}

// prefixed is a signature, and the text that every match begins with. One pass
// finds all prefixes, where each pattern would need a pass of its own.
type prefixed struct {
	Signature
	prefix  []byte
	pattern func() *regexp.Regexp
}

// NewSet joins the built-in signatures and further ones.
func NewSet(more ...Signature) Set {
	list := builtIn()
	for _, s := range more {
		if s.Pattern != nil {
			p := prefixed{Signature: s, pattern: func() *regexp.Regexp { return s.Pattern }}
			if prefix, _ := s.Pattern.LiteralPrefix(); len(prefix) >= 2 {
				p.prefix = []byte(prefix)
			}
			list = append(list, p)
		}
	}
	for _, s := range more {
		for i := range list {
			if s.Pattern == nil && list[i].Name == s.Name {
				list[i].Action = s.Action
			}
		}
	}
	set := Set{slices.DeleteFunc(list, func(s prefixed) bool { return s.Action == Off }), new([1 << 16 / 64]uint64)}
	for _, s := range set.list {
		if s.prefix != nil {
			pair := uint16(s.prefix[0])<<8 | uint16(s.prefix[1])
			set.openers[pair/64] |= 1 << (pair % 64)
		}
	}
	return set
}

// Secrets leaves the techniques out.
func (set Set) Secrets() Set {
	set.list = slices.DeleteFunc(slices.Clone(set.list), func(s prefixed) bool { return s.Technique })
	return set
}

// Find lists the matches in the order of their starts.
func (set Set) Find(text []byte) []Match {
	matches := set.find(nil, text, maxLayers)
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Or(a.Start-b.Start, b.End-a.End) })
	return matches
}

// Mask hides all that the set finds in a text.
func (set Set) Mask(text string) string { return Mask(text, set.Find([]byte(text))) }

func (set Set) find(matches []Match, text []byte, layers int) []Match {
	begun := set.begun(text)
	for i := range set.list {
		s := &set.list[i]
		if s.prefix != nil && !slices.Contains(begun, s) || s.Technique && layers < maxLayers {
			continue
		}
		for _, at := range s.pattern().FindAllIndex(text, -1) {
			if s.harmless == nil || !s.harmless(text[:at[0]], text[at[0]:at[1]]) {
				matches = append(matches, Match{&s.Signature, at[0], at[1]})
			}
		}
	}
	if layers > 0 {
		decodings(text, func(decoded []byte, start, end int) {
			known := len(matches)
			matches = set.find(matches, decoded, layers-1)
			for i := range matches[known:] {
				matches[known+i].Start, matches[known+i].End = start, end
			}
		})
	}
	return matches
}

// begun lists the signatures whose prefix is in the text.
func (set Set) begun(text []byte) (list []*prefixed) {
	var pair uint16
	for at, b := range text {
		pair = pair<<8 | uint16(b)
		if set.openers[pair/64]>>(pair%64)&1 == 0 || at == 0 {
			continue
		}
		for i := range set.list {
			if s := &set.list[i]; s.prefix != nil && s.prefix[1] == b && bytes.HasPrefix(text[at-1:], s.prefix) && !slices.Contains(list, s) {
				list = append(list, s)
			}
		}
	}
	return list
}
