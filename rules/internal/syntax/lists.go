package syntax

import (
	"bytes"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// HCL takes some 15 µs for each string, and a long list is little else. So the plain strings
// in the middle of a list are blanked out before it reads a file, and put back in the list's value.

// nextPlain finds a string of printable ASCII, with nothing to escape, that follows another in a list and
// has only a comma and spaces on each side. It takes the offset of the end of the one before, and gives its own two ends.
func nextPlain(source []byte, after int) (start, end int, found bool) {
	start, found = nextQuote(source, after)
	if !found {
		return 0, 0, false
	}
	for end = start + 1; end < len(source) && source[end] != '"'; end++ {
		if b := source[end]; b < ' ' || b > '~' || b == '\\' || b == '$' || b == '%' {
			return 0, 0, false
		}
	}
	_, found = nextQuote(source, end+1)
	return start, end + 1, found
}

func nextQuote(source []byte, comma int) (at int, found bool) {
	if comma >= len(source) || source[comma] != ',' {
		return 0, false
	}
	rest := bytes.TrimLeft(source[comma+1:], " \t\r\n")
	return len(source) - len(rest), len(rest) > 0 && rest[0] == '"'
}

// thin returns a copy of a file with those strings, and their commas, as spaces. It stops at a heredoc, whose end it cannot tell.
func thin(source []byte) []byte {
	thinned := bytes.Clone(source)
	var open []byte
	skipTo := func(at int, end string) int {
		if n := bytes.Index(source[at:], []byte(end)); n >= 0 {
			return at + n + len(end) - 1
		}
		return len(source)
	}
	for at := 0; at < len(source); at++ {
		switch b, two := source[at], string(source[at:min(at+2, len(source))]); {
		case two == "<<":
			return thinned
		case b == '#', two == "//":
			at = skipTo(at, "\n")
		case two == "/*":
			at = skipTo(at+2, "*/")
		case b == '[', b == '{', b == '(':
			open = append(open, b)
		case b == ']', b == '}', b == ')':
			open = open[:max(len(open)-1, 0)]
		case b == '"':
			for at++; at < len(source) && source[at] != '"'; at++ {
				if source[at] == '\\' {
					at++
				}
			}
			for bytes.HasSuffix(open, []byte("[")) {
				start, end, found := nextPlain(source, at+1)
				if !found {
					break
				}
				for i := start; i <= end; i++ {
					thinned[i] = ' '
				}
				at = end - 1
			}
		}
	}
	return thinned
}

// restore adds to a list's items those that thin has taken from behind one of them.
func (r *Reader) restore(items []Value, after hcl.Range) []Value {
	source, thinned := r.sources[after.Filename], r.thinned[after.Filename]
	for at := after.End; ; {
		start, end, found := nextPlain(source, at.Byte)
		if !found || thinned[start] != ' ' {
			return items
		}
		from := at
		for ; from.Byte < start; from.Byte++ {
			from.Column++
			if source[from.Byte] == '\n' {
				from.Line, from.Column = from.Line+1, 1
			}
		}
		at = hcl.Pos{Line: from.Line, Column: from.Column + end - start, Byte: end}
		text := string(source[start+1 : end-1])
		items = append(items, Value{Kind: String, Text: strings.TrimSpace(text), Exact: text, Range: hcl.Range{Filename: after.Filename, Start: from, End: at}})
	}
}
