package urlpath

import (
	"errors"
	"regexp"
	"strings"
	"sync"
)

const maxGlob = 1024

// Glob is a pattern of paths, in which * stays within a segment and ** crosses segments.
type Glob struct {
	text string
	// pattern is nil if there is no star.
	pattern func() *regexp.Regexp
}

// ParseGlob reads a pattern. An error completes "the pattern ...".
func ParseGlob(text string) (*Glob, error) {
	switch {
	case len(text) > maxGlob:
		return nil, errors.New("is longer than 1,024 characters")
	case strings.ContainsAny(text, "?#"):
		return nil, errors.New("has a query or a fragment, which no rule sees")
	case strings.Contains(text, "***"):
		return nil, errors.New("has more than two stars in a row")
	case text == "":
		return nil, errors.New("is empty")
	}
	spelled, _ := spell(text)
	normal, err := Normalize(text)
	if err != nil {
		return nil, err
	}
	if normal != spelled {
		return nil, errors.New("has a dot segment, which no normalised path has")
	}
	g := &Glob{text: normal}
	if strings.Contains(normal, "*") {
		g.pattern = sync.OnceValue(func() *regexp.Regexp {
			// A star never takes half of an escape.
			return regexp.MustCompile("^" + strings.NewReplacer(`\*\*`, `(?:[^%]|%..)*`, `\*`, `(?:[^/%]|%..)*`).Replace(regexp.QuoteMeta(normal)) + "$")
		})
	}
	return g, nil
}

func (g *Glob) String() string { return g.text }

// Match reports whether a normalised path fits.
func (g *Glob) Match(path string) bool {
	if g.pattern == nil {
		return path == g.text
	}
	return strings.HasPrefix(path, g.text[:strings.IndexByte(g.text, '*')]) && g.pattern().MatchString(path)
}
