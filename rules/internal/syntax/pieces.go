package syntax

import (
	"iter"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// HCL's tokens and tree take some fifty times a file's size. So a long file is read in
// pieces of whole blocks, and one that holds only rules is not parsed until its turn comes.

// pieceSize is a variable so that tests can make it small.
var pieceSize = 64 << 10

// deferred is the type of a block that stands for such a piece. No written block can have it.
const deferred = ""

// piece returns the tokens from a position to the end of some block, or else to the file's end.
func (r *Reader) piece(name string, from hcl.Pos) (tokens hclsyntax.Tokens, last bool, diagnostics hcl.Diagnostics) {
	rest := r.thinned[name][from.Byte:]
	if len(rest) > pieceSize {
		tokens, diagnostics = hclsyntax.LexConfig(rest[:pieceSize], name, from)
		if n := wholeBlocks(tokens); n > 0 {
			return tokens[:n], false, slices.DeleteFunc(diagnostics, func(d *hcl.Diagnostic) bool { return d.Subject.Start.Byte >= tokens[n-1].Range.End.Byte })
		}
	}
	tokens, diagnostics = hclsyntax.LexConfig(rest, name, from)
	return tokens, true, diagnostics
}

// wholeBlocks counts the tokens up to the last line that ends a block, and that no more of the file could change.
func wholeBlocks(tokens hclsyntax.Tokens) (n int) {
	for i := range outermost(tokens) {
		if i > 0 && tokens[i].Type == hclsyntax.TokenNewline && tokens[i-1].Type == hclsyntax.TokenCBrace {
			n = i + 1
		}
	}
	return n
}

// outermost yields the indexes of the tokens that no bracket encloses. It stops at a slash, which may begin a comment that was cut short.
func outermost(tokens hclsyntax.Tokens) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, depth := 0, 0; i < len(tokens) && tokens[i].Type != hclsyntax.TokenSlash; i++ {
			switch tokens[i].Type {
			case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenOHeredoc, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
				depth++
			case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenCHeredoc, hclsyntax.TokenTemplateSeqEnd:
				depth--
			default:
				if depth == 0 && !yield(i) {
					return
				}
			}
		}
	}
}

func onlyRules(tokens hclsyntax.Tokens) bool {
	for i := range outermost(tokens) {
		if t := tokens[i]; t.Type == hclsyntax.TokenEqual || t.Type == hclsyntax.TokenIdent && !IsRule(string(t.Bytes)) {
			return false
		}
	}
	return true
}

// IsRule is true of the types of block that a body's own list may lack. [Reader.Blocks] has them all.
func IsRule(blockType string) bool {
	return blockType == "allow" || blockType == "ask" || blockType == "deny" || blockType == "kill" || blockType == deferred
}

// Blocks yields all of a body's blocks, and reports the mistakes of syntax that Parse has not seen.
func (r *Reader) Blocks(body *hclsyntax.Body) iter.Seq[*hclsyntax.Block] {
	return func(yield func(*hclsyntax.Block) bool) {
		for _, b := range body.Blocks {
			blocks := hclsyntax.Blocks{b}
			if b.Type == deferred {
				piece := new(hclsyntax.Body)
				r.parseInto(piece, b.TypeRange)
				blocks = piece.Blocks
			}
			for _, one := range blocks {
				if !yield(one) {
					return
				}
			}
		}
	}
}

func (r *Reader) parseInto(body *hclsyntax.Body, piece hcl.Range) bool {
	file, diagnostics := hclsyntax.ParseConfig(piece.SliceBytes(r.thinned[piece.Filename]), piece.Filename, piece.Start)
	if !r.accept(diagnostics) {
		return false
	}
	parsed, _ := file.Body.(*hclsyntax.Body)
	if body.Attributes == nil {
		body.Attributes = hclsyntax.Attributes{}
	}
	r.Merge(&hclsyntax.Block{Body: body}, &hclsyntax.Block{Body: parsed}, true)
	return true
}
