package syntax

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"

	"postern/internal/lang/outline"
	"postern/internal/plain"
)

const (
	maxProblems  = 20
	maxMessage   = 400
	snippetWidth = 60
)

// Mistake is a fault in one value, and what to do about it.
type Mistake struct{ Cause, Fix string }

func (m Mistake) Error() string { return m.Cause + ": " + m.Fix }

// Wrong describes what is wrong with the given text.
func Wrong(text, cause, fix string) error {
	return Mistake{fmt.Sprintf("%q %s", plain.Clip(text, 100), cause), fix}
}

type problem struct {
	Mistake
	at hcl.Range
}

// Report notes a mistake.
func (r *Reader) Report(at hcl.Range, cause, fix string) {
	p := problem{Mistake{cause, fix}, at}
	switch {
	case slices.Contains(r.problems, p):
	case len(r.problems) == maxProblems:
		r.unlisted++
	default:
		r.problems = append(r.problems, p)
	}
}

// ReportError notes the Mistake in err.
func (r *Reader) ReportError(at hcl.Range, err error) {
	var mistake Mistake
	if !errors.As(err, &mistake) {
		mistake.Cause, mistake.Fix, _ = strings.Cut(err.Error(), ": ")
	}
	r.Report(at, mistake.Cause, mistake.Fix)
}

// ReportLine notes the Mistake in one line of a file that is not HCL.
func (r *Reader) ReportLine(file string, number int, err error) {
	at := hcl.Pos{Line: number, Column: 1}
	r.ReportError(hcl.Range{Filename: file, Start: at, End: at}, err)
}

// Err holds everything that was reported, as *outline.Mistakes, or is nil.
func (r *Reader) Err() error {
	if len(r.problems) == 0 {
		return nil
	}
	mistakes := &outline.Mistakes{Unlisted: r.unlisted}
	for _, p := range r.problems {
		mistakes.List = append(mistakes.List, outline.Mistake{
			Place: Place(p.at), Snippet: snippet(r.sources[p.at.Filename], p.at),
			Cause: plain.Text(plain.Clip(p.Cause, maxMessage)), Fix: plain.Text(plain.Clip(p.Fix, maxMessage)),
		})
	}
	return mistakes
}

// Place gives where a range starts.
func Place(at hcl.Range) outline.Place {
	return outline.Place{File: at.Filename, Line: int32(at.Start.Line), Column: int32(at.Start.Column)}
}

// Position writes where a range starts, as editors expect it.
func Position(at hcl.Range) string { return plain.Text(Place(at).String()) }

// snippet shows the line on which a range starts, and underlines the range.
func snippet(source []byte, at hcl.Range) string {
	if source == nil {
		return ""
	}
	start := min(at.Start.Byte, len(source))
	before := source[bytes.LastIndexByte(source[:start], '\n')+1 : start]
	rest, _, _ := bytes.Cut(source[start:], []byte("\n"))
	rest = bytes.TrimSuffix(rest, []byte("\r"))
	length := max(0, min(at.End.Byte-start, len(rest)))

	show := func(b []byte) string {
		return plain.Text(strings.ReplaceAll(plain.Clip(string(b), snippetWidth), "\t", "  "))
	}
	lead := show(before[max(0, len(before)-snippetWidth):])
	marked := show(rest[:length])
	number := fmt.Sprintf("  %d", at.Start.Line)
	return fmt.Sprintf("%s | %s%s%s\n%s | %s%s\n", number, lead, marked, show(rest[length:]),
		strings.Repeat(" ", len(number)), strings.Repeat(" ", utf8.RuneCountInString(lead)),
		strings.Repeat("^", max(1, utf8.RuneCountInString(marked))))
}

// Suggest offers the known word that the given one probably meant, or else the fallback.
func Suggest(word string, known []string, fallback string) string {
	word = strings.ToLower(plain.Clip(word, 100))
	best, distance := fallback, 3
	for _, candidate := range known {
		if d := levenshtein.Distance(word, candidate, nil); d < distance {
			best, distance = fmt.Sprintf("did you mean %q?", candidate), d
		}
	}
	return best
}
