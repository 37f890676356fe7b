package syntax

import "bytes"

// HCL keeps some hundred bytes for each token, so a file may have freeTokens, and beyond those two in every five bytes.
// A list of short names with no spaces comes to that.
const freeTokens = 200_000

// overfull returns the offset at which a file has too many tokens, or -1. It reckons them
// without HCL's lexer, which holds all before it tells of any.
func overfull(source []byte) int {
	var tokens, beforeLine int
	var quoted, comment, word bool
	for at := 0; at < len(source); at++ {
		b, inWord := source[at], word
		word = false
		switch {
		case b == '\n':
			if tokens == beforeLine { // a line that says nothing counts twice
				tokens++
			}
			tokens, beforeLine, quoted, comment = tokens+1, tokens+1, false, false
		case b == '*' && bytes.HasPrefix(source[at:], []byte("*/")): // it may end a comment that hid a # or a quote
			tokens, quoted, comment = tokens+1, false, false
		case comment, b == ' ', b == '\t':
		case b == '"':
			tokens, quoted = tokens+1, !quoted
			if quoted {
				tokens++
			}
		case quoted && b == '\\':
			at++
		case quoted && (b == '$' || b == '%'):
			tokens, quoted = tokens+2, !bytes.HasPrefix(source[at+1:], []byte("{"))
		case quoted:
		case b == '#', b == '/' && bytes.HasPrefix(source[at:], []byte("//")):
			comment = true
		default:
			word = b == '_' || b >= '0' && b <= '9' || b|0x20 >= 'a' && b|0x20 <= 'z'
			if !word || !inWord {
				tokens++
			}
		}
		if tokens > freeTokens+at*2/5 {
			return at
		}
	}
	return -1
}
