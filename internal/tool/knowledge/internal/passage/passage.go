// Package passage cuts notes into pieces that fit a search result. It must never
// drop text silently, nor read a file outside the folder that it was given.
package passage

import (
	"strings"
	"unicode/utf8"
)

// maxBytes keeps a passage within the context of small embedding models.
const maxBytes = 1200

// Passage is one searchable piece of a note.
type Passage struct {
	// Source is the file's path inside the folder, with forward slashes.
	Source string
	Line   int
	// Title holds the Markdown headings above the text, outermost first.
	Title string
	Text  string
}

// cut splits text, which starts where p says, at the largest break that fits.
func cut(p Passage, text string) []Passage {
	var passages []Passage
	for text != "" {
		if rest, blank := strings.CutPrefix(text, "\n"); blank {
			text = rest
			p.Line++
			continue
		}
		end := breakAt(text)
		p.Text = strings.TrimRight(text[:end], " \t\n")
		if p.Text != "" {
			passages = append(passages, p)
		}
		p.Line += strings.Count(text[:end], "\n")
		text = text[end:]
	}
	return passages
}

func breakAt(text string) int {
	if len(text) <= maxBytes {
		return len(text)
	}
	for _, gap := range []string{"\n\n", "\n", ". ", " "} {
		// An early break would leave a scrap, such as a heading without its text.
		if i := strings.LastIndex(text[:maxBytes], gap); i >= maxBytes/4 {
			return i + len(gap)
		}
	}
	end := maxBytes
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return end
}
