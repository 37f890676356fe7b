// Package syntax reads the subset of HCL that policies are written in, and
// collects mistakes with their positions. It must never run an expression:
// HCL's own evaluator would do arithmetic, loop and coerce in silence.
package syntax

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/outline"
)

const (
	maxDepth  = 32
	maxDigits = 15
)

// Reader holds the files of one policy. The zero value is ready.
type Reader struct {
	// sources holds each file as it was written, and thinned as HCL reads it.
	sources, thinned map[string][]byte

	problems []problem
	unlisted int
	silences []outline.Silence

	locals map[string]*local
	depth  int
	values int
}

// Parse reads one file. It returns nil if the file has mistakes of syntax.
func (r *Reader) Parse(name string, source []byte) *hclsyntax.Body {
	return r.parse(name, source, thin(source))
}

func (r *Reader) parse(name string, source, thinned []byte) *hclsyntax.Body {
	if r.sources == nil {
		r.sources, r.thinned = map[string][]byte{}, map[string][]byte{}
	}
	r.sources[name], r.thinned[name] = source, thinned
	// HCL ends a comment only at a line feed, so it would pass over rules that an editor shows.
	if bare := regexp.MustCompile("\r+[^\r\n]").FindIndex(source); bare != nil {
		r.Report(rangeAt(name, source, bare[0]), "this line ends in a carriage return alone", "save the file with LF or CRLF line endings")
		return nil
	}
	if at := overfull(source); at >= 0 {
		r.Report(rangeAt(name, source, at), "up to here the file is mostly empty lines, punctuation or control characters", "remove them, or name the right file")
		return nil
	}
	body := new(hclsyntax.Body)
	for from := hcl.InitialPos; ; {
		tokens, last, diagnostics := r.piece(name, from)
		if !r.accept(diagnostics) || !r.screen(tokens) {
			return nil
		}
		r.noteSilences(tokens)
		piece := hcl.Range{Filename: name, Start: from, End: tokens[len(tokens)-1].Range.End}
		if !last && onlyRules(tokens) {
			body.Blocks = append(body.Blocks, &hclsyntax.Block{Type: deferred, TypeRange: piece})
		} else if !r.parseInto(body, piece) {
			return nil
		}
		if last {
			return body
		}
		from = piece.End
	}
}

func rangeAt(name string, source []byte, offset int) hcl.Range {
	before := source[:offset]
	at := hcl.Pos{Byte: offset, Line: 1 + bytes.Count(before, []byte("\n")), Column: offset - bytes.LastIndexByte(before, '\n')}
	return hcl.Range{Filename: name, Start: at, End: at}
}

// accept keeps only HCL's first complaint, since the rest tend to follow from it.
func (r *Reader) accept(diagnostics hcl.Diagnostics) bool {
	if !diagnostics.HasErrors() {
		return true
	}
	first := diagnostics[0]
	var at hcl.Range
	if first.Subject != nil {
		at = *first.Subject
	}
	r.Report(at, first.Summary, first.Detail)
	return false
}

// screen refuses whatever would make HCL's parser recurse or compute without bound.
func (r *Reader) screen(tokens hclsyntax.Tokens) bool {
	var open []hclsyntax.TokenType
	for i, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen:
			open = append(open, token.Type)
			if len(open) > maxDepth {
				r.Report(token.Range, fmt.Sprintf("brackets nest more than %d deep", maxDepth), "flatten this value")
				return false
			}
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen:
			if last := len(open) - 1; last >= 0 && closes(open[last], token.Type) {
				open = open[:last]
			}
		case hclsyntax.TokenNumberLit:
			if len(token.Bytes) > maxDigits || strings.Trim(strings.Replace(string(token.Bytes), ".", "", 1), "0123456789") != "" {
				r.Report(token.Range, "this is not a plain number of a usable size",
					`write a port as 443, and put an address in quotes: "10.0.0.1"`)
				return false
			}
		case hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			if isParameter(tokens[i:]) {
				continue
			}
			r.Report(token.Range, "a policy has no templates, but for ${param.NAME} in a tool",
				"write the value out, or name it in locals and use local.NAME; $${ and %%{ stand for those characters")
			return false
		case hclsyntax.TokenPlus, hclsyntax.TokenMinus, hclsyntax.TokenStar, hclsyntax.TokenSlash,
			hclsyntax.TokenPercent, hclsyntax.TokenBang, hclsyntax.TokenQuestion, hclsyntax.TokenAnd,
			hclsyntax.TokenOr, hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan,
			hclsyntax.TokenLessThanEq, hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq:
			if i > 0 && isSign(tokens[i-1:]) {
				continue
			}
			r.Report(token.Range, fmt.Sprintf("a policy has no operators such as %q", token.Bytes),
				`put ranges, CIDRs and patterns in quotes: "8000-8100", "10.0.0.0/8", "*.example.com"`)
			return false
		}
	}
	return true
}

// isParameter reports whether the tokens begin with ${param.NAME}.
func isParameter(t hclsyntax.Tokens) bool {
	return len(t) > 4 && t[0].Type == hclsyntax.TokenTemplateInterp && string(t[1].Bytes) == "param" &&
		t[2].Type == hclsyntax.TokenDot && t[3].Type == hclsyntax.TokenIdent && t[4].Type == hclsyntax.TokenTemplateSeqEnd
}

// isSign reports whether the second token is the sign of a number, and no subtraction.
func isSign(t hclsyntax.Tokens) bool {
	return len(t) > 2 && t[1].Type == hclsyntax.TokenMinus && t[2].Type == hclsyntax.TokenNumberLit &&
		slices.Contains([]hclsyntax.TokenType{hclsyntax.TokenEqual, hclsyntax.TokenOBrack, hclsyntax.TokenComma}, t[0].Type)
}

func closes(opener, closer hclsyntax.TokenType) bool {
	return opener == hclsyntax.TokenOBrace && closer == hclsyntax.TokenCBrace ||
		opener == hclsyntax.TokenOBrack && closer == hclsyntax.TokenCBrack ||
		opener == hclsyntax.TokenOParen && closer == hclsyntax.TokenCParen
}

// Attributes lists a body's attributes in the order in which they were written.
func Attributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	list := make([]*hclsyntax.Attribute, 0, len(body.Attributes))
	for _, attribute := range body.Attributes {
		list = append(list, attribute)
	}
	slices.SortFunc(list, func(a, b *hclsyntax.Attribute) int { return a.SrcRange.Start.Byte - b.SrcRange.Start.Byte })
	return list
}
