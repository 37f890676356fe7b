package inspect

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"html"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// leads begin an escape of a URL, of a string in most languages, and of HTML.
	leads  = `%\&`
	blanks = " \t\r\n"
	// maxEscapes is how many escapes may stand one inside the other, as in %252F.
	maxEscapes = 4
)

// echo is a form in which a server may repeat a value. Any of its bytes may also be escaped.
type echo struct {
	text []byte
	// digits says that it is hex or base64, which tools wrap and group.
	digits bool
	// held is how much of its start a piece of a reply must end with to be held back. That is the
	// fourth byte of the value: fewer would match by chance, and stall a stream.
	held int
}

// span is the most room that it may take in a reply.
func (e *echo) span() int { return 8*len(e.text) + 64 }

// echoes holds the forms of one value.
type echoes struct {
	list []echo
	// openers has a bit for each pair of bytes that one of them could begin with.
	openers [1 << 16 / 64]uint64
}

func echoesOf(value string) *echoes {
	inHex := hex.EncodeToString([]byte(value))
	all := &echoes{list: []echo{{[]byte(value), false, 4}}}
	add := func(digits string, held int) {
		if !slices.ContainsFunc(all.list, func(e echo) bool { return string(e.text) == digits }) {
			all.list = append(all.list, echo{[]byte(digits), true, held})
		}
	}
	add(inHex, 7)
	add(strings.ToUpper(inHex), 7)
	// In base64, as in Basic credentials, the digits depend on what stands before it.
	for before := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			add(encoding.EncodeToString(append(make([]byte, before), value...))[(8*before+5)/6:8*(before+len(value))/6], 5)
		}
	}
	open := func(first, second byte) { all.openers[int(first)<<2|int(second>>6)] |= 1 << (second % 64) }
	for _, e := range all.list {
		for _, second := range append([]byte(leads+blanks+"+"), e.text[1]) {
			open(e.text[0], second)
		}
	}
	for i := range len(leads) << 8 {
		open(leads[i>>8], byte(i))
	}
	return all
}

// overwrite puts stars for each echo in the text. Of those that the text ends in the middle
// of, keep is the length of the longest, and hold that of the longest that must be held back.
func (all *echoes) overwrite(text []byte) (keep, hold int) {
	for start := range text {
		if next := start + 1; next < len(text) && all.openers[int(text[start])<<2|int(text[next]>>6)]>>(text[next]%64)&1 == 0 {
			continue
		}
		for i := range all.list {
			s := search{echo: &all.list[i], in: text[start:min(len(text), start+all.list[i].span())], cutAt: -1}
			if s.from(0, 0) {
				for at, b := range s.in[:s.end] {
					if b != '\r' && b != '\n' {
						s.in[at] = '*'
					}
				}
			} else if s.cutAt >= 0 && start+len(s.in) == len(text) {
				keep = max(keep, len(s.in))
				if s.cutAt >= s.held {
					hold = max(hold, len(s.in))
				}
			}
		}
	}
	return keep, hold
}

// search is for one echo at the start of a text.
type search struct {
	*echo
	in []byte
	// end is where it was found to end. cutAt is the most of it that had matched where the text ran out, or -1.
	end, cutAt int
	tried      map[[2]int]bool
}

// from reports whether in[at:] begins with the rest of the echo, of which done bytes have matched.
func (s *search) from(at, done int) bool {
	for ; done < len(s.text); at, done = at+1, done+1 {
		switch {
		case at == len(s.in):
			s.cutAt = max(s.cutAt, done)
			return false
		case strings.IndexByte(leads+blanks+"+", s.in[at]) < 0:
			if s.in[at] != s.text[done] {
				return false
			}
			continue
		case s.tried[[2]int{at, done}]:
			return false
		case done > 1:
			if s.tried == nil {
				s.tried = map[[2]int]bool{}
			}
			s.tried[[2]int{at, done}] = true
		}
		return s.reading(rune(s.in[at]), at+1, done, maxEscapes)
	}
	s.end = at
	return true
}

// reading tries each meaning of the character that ends at in[next]: an escape's lead, itself, and a wrap.
func (s *search) reading(c rune, next, done, escapes int) bool {
	switch inner, size := unescape(c, s.in[next:]); {
	case size > len(s.in)-next:
		s.cutAt = max(s.cutAt, done)
	case size > 0 && escapes > 0 && s.reading(inner, next+size, done, escapes-1):
		return true
	}
	want, width := utf8.DecodeRune(s.text[done:])
	return c == want && s.from(next, done+width) ||
		(c == rune(s.text[done]) || c == '+' && want == ' ') && s.from(next, done+1) ||
		s.digits && done > 0 && strings.ContainsRune(blanks, c) && s.from(next, done)
}

// unescape reads what follows a lead. size is 0 if that is no escape, and beyond the text if more of it could make one.
func unescape(lead rune, text []byte) (c rune, size int) {
	number := func(from, to int) (rune, int) {
		n, err := strconv.ParseUint("0"+string(text[from:min(to, len(text))]), 16, 16)
		if err != nil {
			return 0, 0
		}
		return rune(n), to
	}
	switch {
	case !strings.ContainsRune(leads, lead):
		return 0, 0
	case len(text) == 0:
		return 0, 1
	case lead == '%':
		return number(0, 2)
	case lead == '&':
		const longest = len("percnt;")
		size = bytes.IndexByte(text[:min(len(text), longest)], ';') + 1
		if size == 0 && len(text) < longest && !bytes.ContainsAny(text, blanks) {
			return 0, longest
		}
		c, _ = utf8.DecodeRuneInString(html.UnescapeString("&" + string(text[:size])))
		return c, size
	case text[0] == 'x':
		return number(1, 3)
	case text[0] == 'u':
		return number(1, 5)
	case strings.IndexByte("trn", text[0]) >= 0:
		return rune(blanks[1+strings.IndexByte("trn", text[0])]), 1
	}
	return rune(text[0]), 1
}
