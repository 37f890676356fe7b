package signature

import (
	"bytes"
	"strings"

	"postern/internal/lang/urlpath"
)

const (
	// maxLayers is how many encodings, one inside the other, are undone.
	maxLayers = 2
	// minRun is the shortest stretch of digits that is decoded: eight bytes in base64.
	minRun = 11
	// minLine is the shortest line that the next one is taken to continue.
	minLine  = 40
	notDigit = 0xff
)

// radix is an encoding in which each digit stands for a fixed number of bits.
// The standard decoders will not do, since a stretch may begin and end anywhere.
type radix struct {
	digits [256]byte
	bits   uint
	// period is the number of digits after which a byte boundary recurs.
	period int
}

func newRadix(bits uint, period int, alphabets ...string) *radix {
	r := &radix{bits: bits, period: period, digits: [256]byte(bytes.Repeat([]byte{notDigit}, 256))}
	for _, alphabet := range alphabets {
		for value, digit := range []byte(alphabet) {
			r.digits[digit] = byte(value)
		}
	}
	return r
}

const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

var radixes = []*radix{
	newRadix(6, 4, letters+strings.ToLower(letters)+"0123456789+/", letters+strings.ToLower(letters)+"0123456789-_"),
	newRadix(5, 8, letters+"234567", strings.ToLower(letters)+"234567"),
	newRadix(4, 2, "0123456789abcdef", "0123456789ABCDEF"),
}

// decodings passes on each way of reading a stretch of text as an encoding.
func decodings(text []byte, each func(decoded []byte, start, end int)) {
	var decoded []byte
	try := func(r *radix, start, end int) {
		decoded = decoded[:0]
		for skip := range r.period {
			decoded = r.decode(decoded, text[start+skip:end])
		}
		if len(decoded) > 0 {
			each(decoded, start, end)
		}
	}
	// The digits of base64 include the others'.
	radixes[0].runs(text, func(start, end int) {
		try(radixes[0], start, end)
		for _, r := range radixes[1:] {
			r.runs(text[start:end], func(from, to int) { try(r, start+from, start+to) })
		}
	})
	for start := 0; ; {
		i := bytes.IndexByte(text[start:], '%')
		if i < 0 {
			return
		}
		end := start + i + 1
		for end < len(text) && isGraphic(text[end]) {
			end++
		}
		for i += start; i > start && isGraphic(text[i-1]); {
			i--
		}
		decoded = urlpath.AppendUnescaped(decoded[:0], text[i:end])
		if len(decoded) < end-i && len(decoded) >= minSecret {
			each(decoded, i, end)
		}
		start = end
	}
}

// minSecret is the length below which nothing decoded is looked at.
const minSecret = 8

func isGraphic(b byte) bool { return b > ' ' && b < 0x7f }

// runs finds the stretches of digits. One goes on over the line breaks that tools
// put into long output, and over the dots that cut it into a name's labels.
func (r *radix) runs(text []byte, each func(start, end int)) {
	for i := 0; i+minRun <= len(text); i++ {
		// Most of a binary body is passed over at this stride.
		probe := i + minRun - 1
		for probe >= i && r.digits[text[probe]] != notDigit {
			probe--
		}
		if probe >= i {
			i = probe
			continue
		}
		start, piece := i, i
		for ; i < len(text); i++ {
			if r.digits[text[i]] != notDigit {
				continue
			}
			if text[i] == '\r' && i-piece >= minLine && i+1 < len(text) && text[i+1] == '\n' {
				i++
			}
			if (text[i] != '\n' || i-piece < minLine) && (text[i] != '.' || i-piece < minRun) {
				break
			}
			piece = i + 1
		}
		each(start, i)
	}
}

// decode keeps only the stretches of text in what it decodes. Ordinary words are
// digits too, and the noise that they decode to would otherwise be searched again.
func (r *radix) decode(into, digits []byte) []byte {
	var pending, bits uint
	start := len(into)
	finish := func() {
		if len(into)-start < minSecret {
			into = into[:start]
		} else {
			into = append(into, 0)
		}
		start = len(into)
	}
	for _, digit := range digits {
		value := r.digits[digit]
		if value == notDigit {
			continue
		}
		pending, bits = pending<<r.bits|uint(value), bits+r.bits
		if bits >= 8 {
			bits -= 8
			if b := byte(pending >> bits); b >= ' ' && b < 0x7f || b == '\n' || b == '\r' || b == '\t' {
				into = append(into, b)
			} else {
				finish()
			}
		}
	}
	finish()
	return into
}
