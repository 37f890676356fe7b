package urlpath

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// decodeLeniently leaves a bad escape as it is and goes on, as many servers do.
func decodeLeniently(text string) string {
	return escapes.ReplaceAllStringFunc(text, func(escape string) string {
		decoded, _ := url.PathUnescape(escape)
		return decoded
	})
}

var escapes, parameters, slashes = regexp.MustCompile(`%[[:xdigit:]]{2}`), regexp.MustCompile("[;\x00][^/]*"), regexp.MustCompile(`/+`)

func FuzzNoServerFindsADotSegment(f *testing.F) {
	for _, seed := range []string{"/a/%2e./b%2f;c//d", "/a/..%252f%25zz", "/%2561dmin/%25", `/a\b;c/%00`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		normal, err := Normalize(path)
		if err != nil {
			return
		}
		if u, err := url.ParseRequestURI("http://a.test" + normal); err != nil || u.EscapedPath() != normal {
			t.Errorf("%q would be sent on as %v, %v", normal, u, err)
		}
		read := normal
		for range 2 {
			read = decodeLeniently(read)
		}
		read = parameters.ReplaceAllString(strings.ReplaceAll(read, `\`, "/"), "")
		if slices.ContainsFunc(strings.Split(read, "/"), isDots) {
			t.Errorf("a server can read %q as %q", normal, read)
		}
		if loose, want := decodeLeniently(Loose(normal)), slashes.ReplaceAllString(read, "/"); loose != want {
			t.Errorf("a server can read %q as %q, but a deny rule sees %q", normal, want, loose)
		}
	})
}

func FuzzPushAgreesWithNetURL(f *testing.F) {
	for _, seed := range []string{"service=git-receive-pack", "a=%zz&service=git-receive-p%61ck", "serv%69ce=git-receive-pack", "a=%00&service=git-receive-pack"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		if values, _ := url.ParseQuery(query); slices.Contains(values["service"], "git-receive-pack") && !AsksToPush(query) {
			t.Error("a server takes this for a push")
		}
	})
}

// naiveMatch tries every length for every star.
func naiveMatch(glob, path string) bool {
	step := 1
	if strings.HasPrefix(path, "%") {
		step = 3
	}
	if rest := strings.TrimLeft(glob, "*"); rest != glob {
		return naiveMatch(rest, path) || path != "" && (path[0] != '/' || len(glob)-len(rest) == 2) && naiveMatch(glob, path[step:])
	}
	if glob == "" || path == "" {
		return glob == path
	}
	return strings.HasPrefix(glob, path[:step]) && naiveMatch(glob[step:], path[step:])
}

func FuzzGlobAgreesWithANaiveTwin(f *testing.F) {
	f.Add("/a/*/c.**", "/a/b%2f/c.d/e")
	f.Add("/*2F", "/%2F")
	f.Add("/(a)+*$", "/(a)+*$")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		g, badGlob := ParseGlob(pattern)
		path, badPath := Normalize(path)
		if badGlob != nil || badPath != nil || strings.Count(pattern, "*") > 5 || len(path) > 40 { // the twin is exponential
			return
		}
		if got := g.Match(path); got != naiveMatch(g.String(), path) {
			t.Errorf("%q on %q: got %v", g, path, got)
		}
	})
}
