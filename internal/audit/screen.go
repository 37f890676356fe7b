package audit

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"postern/internal/plain"
)

// MaxStory bounds a task, a command and a call's arguments, in bytes.
const MaxStory = 2048

// Omitted stands where something was left out of one of those.
const Omitted = "..."

var (
	urlSecrets = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*@|\?[\w%&=]\S*|://[^\s#?]*#\S+`) })
	dataFlag   = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^--?[\w-]*(?:data|body|json|form|header|cookie|query|user|auth|bearer|token|secret|pass|key|credential)`)
	})
)

// Screen takes the user, the query and the fragment out of each URL in a text.
func Screen(text string) string {
	if !strings.ContainsAny(text, "@?#") {
		return text
	}
	for range 2 { // a fragment is found once the user has gone
		text = urlSecrets().ReplaceAllStringFunc(text, func(found string) string {
			if found[0] == '?' {
				return "?" + Omitted
			}
			if before, _, isFragment := strings.Cut(found, "#"); isFragment && !strings.HasSuffix(found, "@") {
				return before
			}
			return "://"
		})
	}
	return text
}

// CarriesData reports whether the value of a program's flag is likely a header, a body or a credential.
func CarriesData(program, flag string) bool {
	if len(flag) < 2 || flag[0] != '-' {
		return false
	}
	isCurls := path.Base(program) == "curl" && flag[1] != '-' && strings.ContainsAny(flag[len(flag)-1:], "bdFHuU")
	return isCurls || len(flag) > 3 && dataFlag().MatchString(flag)
}

// ScreenWords is Screen for a program's arguments. It also leaves out the values that CarriesData
// points to, those of variables, and all but the first word of a script or a sentence.
func ScreenWords(program string, words []string) []string {
	screened := slices.Clone(words)
	for i, word := range words {
		name, _, assigns := strings.Cut(word, "=")
		fields := strings.Fields(word)
		switch {
		case i > 0 && !strings.HasPrefix(word, "-") && !strings.Contains(words[i-1], "=") && CarriesData(program, words[i-1]):
			word = Omitted
		case len(word) > 2 && CarriesData(program, word[:2]):
			word = word[:2] + Omitted
		case assigns && (CarriesData(program, name) || !strings.ContainsAny(name, "-/? \t\n")):
			word = name + "=" + Omitted
		case len(fields) > 1:
			word = ScreenWords(program, fields[:1])[0] + " " + Omitted
		}
		screened[i] = Screen(word)
	}
	return screened
}

// Command words a command line for its record. mask hides the secrets that are known.
func Command(words []string, mask func(string) string) string {
	masked := make([]string, len(words))
	for i, word := range words {
		masked[i] = mask(word)
	}
	masked = ScreenWords(masked[0], masked)
	for i, word := range masked {
		if word == "" || strings.ContainsFunc(word, unicode.IsSpace) {
			masked[i] = strconv.Quote(word)
		}
	}
	return plain.Clip(strings.Join(masked, " "), MaxStory)
}
