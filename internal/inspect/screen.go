package inspect

import (
	"io"
	"net/http"
	"slices"

	"postern/internal/lang/signature"
)

// CredentialHeaders is where a client's own token belongs, and is no leak.
var CredentialHeaders = []string{"Authorization", "Proxy-Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Private-Token"}

// ScreenHead finds a signature in a request's line or headers, or returns nil.
func (in *Inspector) ScreenHead(r *http.Request) *signature.Signature {
	text := append(append(make([]byte, 0, 512), r.Method+" "+r.Host+" "...), r.RequestURI...)
	return in.screen(text, r.Header)
}

func (in *Inspector) screen(text []byte, header http.Header) *signature.Signature {
	add := func(credentials bool) {
		for name, values := range header {
			if slices.Contains(CredentialHeaders, name) == credentials {
				for _, value := range values {
					text = append(append(append(append(text, " \n"...), name...), ": "...), value...)
				}
			}
		}
	}
	add(false)
	ordinary := len(text)
	add(true)
	return worst(slices.DeleteFunc(in.Signatures().Find(text), func(m signature.Match) bool { return m.Token && m.Start >= ordinary }))
}

func worst(matches []signature.Match) *signature.Signature {
	if len(matches) == 0 {
		return nil
	}
	return signature.Worst(matches).Signature
}

// ScreenBody has a request's body end with refuse's error before the piece in which a
// signature is found. It reads a small body at once, and then returns that error itself.
func (in *Inspector) ScreenBody(r *http.Request, refuse func(*signature.Signature) error) error {
	if r.ContentLength == 0 || r.Body == http.NoBody {
		return nil
	}
	var refusal error
	hold := in.lookBack
	if r.ContentLength < 0 { // the client may be waiting for an answer to what it has sent
		hold = 0
	}
	s := newSieve(r.Body, r.ContentLength, in.lookBack, func(window []byte, last bool) (int, int, error) {
		found := worst(in.Signatures().Find(window))
		if found == nil && last && len(r.Trailer) > 0 {
			found = in.screen(nil, r.Trailer)
		}
		if found != nil {
			refusal = refuse(found)
		}
		return in.lookBack, hold, refusal
	})
	r.Body = struct {
		io.Reader
		io.Closer
	}{s, r.Body}
	if r.ContentLength > 0 && r.ContentLength <= pieceSize {
		r.Header.Del("Expect") // reading has told the client to go on
		s.fill(true)
	}
	return refusal
}
