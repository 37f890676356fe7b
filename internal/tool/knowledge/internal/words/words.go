// Package words reduces notes and queries to plain words, both in the same way.
// It must never let through a character that FTS5 or SQL would read as syntax.
package words

import (
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Split returns the folded words of text, one term for each run without a space.
// A term such as 10.10.11.5 or CVE-2021-44228 has several words, joined by spaces.
func Split(text string) []string {
	var terms []string
	for field := range strings.FieldsSeq(cases.Fold().String(norm.NFKC.String(text))) {
		var term strings.Builder
		inWord := false
		for _, r := range field {
			switch {
			case unicode.In(r, unicode.Cf, unicode.Variation_Selector):
				// Invisible, so a reader sees one word.
			case unicode.IsLetter(r) || unicode.IsNumber(r):
				// These scripts put no space between words, so each character stands as one.
				alone := r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
				if term.Len() > 0 && (alone || !inWord) {
					term.WriteByte(' ')
				}
				term.WriteRune(r)
				inWord = !alone
			case unicode.IsMark(r) && inWord:
				term.WriteRune(r)
			default:
				inWord = false
			}
		}
		if term.Len() > 0 {
			terms = append(terms, term.String())
		}
	}
	return terms
}

// Plain returns the folded words of text, joined by spaces.
func Plain(text string) string { return strings.Join(Split(text), " ") }
