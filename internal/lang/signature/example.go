package signature

import (
	"bytes"
	"regexp"
	"slices"
)

// mostLeft is how many characters a token may have besides its filler, and be none. The shortest real one has 20.
const mostLeft = 14

// documented holds the ends of the made-up tokens in GitHub's and Google's manuals, which look like real ones.
var documented = []string{"_16C7e42F292c6912E7710c838347Ae178B4a", "DaGmWKa4JsXZ-HjGw7ISLn_3namBGewQe"}

// examples tells what manuals and source code show in a secret's place from a secret.
type examples struct{ filler, keyDigits, leftOut *regexp.Regexp }

func newExamples() examples {
	return examples{
		filler:    regexp.MustCompile(`(?i)example|placeholder|redacted|replace|your|here|personal|access|token|secret|key|api|x{4,}|0{6,}|[-_]`),
		keyDigits: regexp.MustCompile(`[A-Za-z0-9+/]{40}`),
		leftOut:   regexp.MustCompile("(?i)\\.\\.\\.|…|your|xxxx|redacted|[<\\[\"'`]"),
	}
}

func (e examples) has(_, match []byte) bool {
	if blocks, isPEM := bytes.CutPrefix(match, []byte("-----BEGIN")); isPEM {
		return !slices.ContainsFunc(bytes.Split(blocks, []byte("-----BEGIN")), e.holdsKey)
	}
	if len(match) > 256 || bytes.IndexByte(match, 0) >= 0 {
		return false
	}
	isDocumented := func(end string) bool {
		return len(match) <= len("AIzaSy")+len(end) && bytes.HasSuffix(match, []byte(end))
	}
	return len(e.filler.ReplaceAll(match, nil)) <= mostLeft || slices.ContainsFunc(documented, isDocumented)
}

// holdsKey is false of a PEM block whose key is left out, and of its first line alone in quotes.
func (e examples) holdsKey(block []byte) bool {
	return e.keyDigits.Match(block[:min(len(block), 512)]) || !e.leftOut.Match(block[:min(len(block), 128)])
}

// isSignedURL finds a key's identifier where a download link carries its publisher's.
func isSignedURL(before []byte) bool {
	return bytes.HasSuffix(before, []byte("Credential=")) || bytes.HasSuffix(before, []byte("AWSAccessKeyId="))
}
