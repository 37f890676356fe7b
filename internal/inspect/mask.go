package inspect

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"postern/rules"
)

// minHeld is how much of a secret's start a piece of a reply must end with to be held
// back. Fewer bytes would match by chance, and stall a stream.
const minHeld = 4

// echoes lists the ways in which a server is likely to repeat a value.
func echoes(value string) (list [][]byte) {
	quoted, _ := json.Marshal(value) // a string always encodes
	inJSON, inHex := string(quoted[1:len(quoted)-1]), hex.EncodeToString([]byte(value))
	spellings := []string{value, inJSON, strings.ReplaceAll(inJSON, "/", `\/`), html.EscapeString(value), url.QueryEscape(value), url.PathEscape(value), inHex, strings.ToUpper(inHex)}
	// In base64, as in Basic credentials, the digits depend on what stands before it.
	for before := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			digits := encoding.EncodeToString(append(make([]byte, before), value...))
			spellings = append(spellings, digits[(8*before+5)/6:8*(before+len(value))/6])
		}
	}
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, spelling := range slices.Compact(spellings) {
		list = append(list, []byte(spelling))
	}
	return list
}

// Mask overwrites secrets with stars. The length stays, so that no framing breaks.
type Mask [][]byte

// Mask is for the replies of one server. It is nil if no secret goes there.
func (in *Inspector) Mask(f rules.Flow) (m Mask) {
	for _, s := range in.secrets {
		if s.Concerns(f) {
			m = append(m, s.echoes...)
		}
	}
	return m
}

func (m Mask) apply(text []byte) []byte {
	for _, echo := range m {
		for rest := text; ; {
			i := bytes.Index(rest, echo)
			if i < 0 {
				break
			}
			rest = rest[i+copy(rest[i:], bytes.Repeat([]byte("*"), len(echo))):]
		}
	}
	return text
}

// Header masks values, and drops a header whose very name is a secret.
func (m Mask) Header(header http.Header) {
	for name, values := range header {
		for i, value := range values {
			values[i] = string(m.apply([]byte(value)))
		}
		if slices.ContainsFunc(m, func(echo []byte) bool {
			return len(echo) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(string(echo)))
		}) {
			delete(header, name)
		}
	}
}

// begun is the length of the longest start of a secret that the text ends with.
func (m Mask) begun(text []byte) (longest int) {
	for _, echo := range m {
		for n := min(len(echo)-1, len(text)); n > longest; n-- {
			if text[len(text)-n] == echo[0] && bytes.HasSuffix(text, echo[:n]) {
				longest = n
			}
		}
	}
	return longest
}

// Reader masks a stream.
func (m Mask) Reader(source io.Reader, size int64) io.Reader {
	longest := len(slices.MaxFunc(m, func(a, b []byte) int { return len(a) - len(b) }))
	return newSieve(source, size, longest, func(window []byte, _ bool) (keep, hold int, err error) {
		keep = m.begun(m.apply(window))
		if keep >= minHeld {
			hold = keep
		}
		return keep, hold, nil
	})
}
