package syntax

import (
	"bytes"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/outline"
)

// Silences lists the comments that silence findings, in the order written.
func (r *Reader) Silences() []outline.Silence { return r.silences }

// noteSilences ties each such comment to the code on its own line, or else on the
// next line that has any, and to all that a bracket opened there encloses.
func (r *Reader) noteSilences(tokens hclsyntax.Tokens) {
	first := len(r.silences)
	var opened []int32
	ends := map[int32]int32{}
	var codeLine int32
	waiting := first
	for _, token := range tokens {
		line := int32(token.Range.Start.Line)
		switch token.Type {
		case hclsyntax.TokenNewline, hclsyntax.TokenEOF:
			continue
		case hclsyntax.TokenComment:
			text := bytes.TrimLeft(bytes.TrimSuffix(token.Bytes, []byte("*/")), "#/* \t")
			if n := len(outline.SilenceMarker); len(text) >= n && strings.EqualFold(string(text[:n]), outline.SilenceMarker) {
				r.silences = append(r.silences, outline.Silence{Text: strings.TrimSpace(string(text[n:])), Place: Place(token.Range)})
				if line == codeLine {
					r.silences[waiting].First = line
					waiting++
				}
			}
			continue
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen:
			opened = append(opened, line)
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen:
			if last := len(opened) - 1; last >= 0 {
				if len(r.silences) > first {
					ends[opened[last]] = line
				}
				opened = opened[:last]
			}
		}
		for codeLine = line; waiting < len(r.silences); waiting++ {
			r.silences[waiting].First = line
		}
	}
	for i := first; i < len(r.silences); i++ {
		s := &r.silences[i]
		s.Last = max(s.First, ends[s.First])
	}
}
