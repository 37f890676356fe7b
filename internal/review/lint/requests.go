package lint

import (
	"slices"

	"postern/internal/lang/outline"
	"postern/internal/lang/urlpath"
)

// maxGlobs bounds the patterns of one comparison.
const maxGlobs = 64

// spansRequests reports whether r is known to match every request that other does.
func (r *rule) spansRequests(other *rule) bool {
	if r.Requests == nil {
		return true
	}
	if other.Requests == nil { // which also matches what is not HTTP
		return false
	}
	return all(other.Requests, func(wanted outline.Request) bool {
		methods := wanted.Methods
		if methods == nil {
			methods = []string{""} // which only an entry for every method has
		}
		return all(methods, func(method string) bool {
			var offered []string
			for _, kind := range r.Requests {
				if kind.Methods == nil || slices.Contains(kind.Methods, method) {
					if kind.Actions != nil && (wanted.Actions == nil || !all(wanted.Actions, func(a outline.Action) bool { return slices.Contains(kind.Actions, a) })) {
						continue
					}
					offered = append(offered, paths(kind)...)
				}
			}
			return spansPaths(offered, paths(wanted))
		})
	})
}

func paths(r outline.Request) []string {
	if r.Paths == nil {
		return []string{"/**"}
	}
	return r.Paths
}

func spansPaths(offered, wanted []string) bool {
	if slices.Contains(offered, "/**") || slices.Equal(offered, wanted) {
		return true
	}
	if offered == nil || len(offered)+len(wanted) > maxGlobs {
		return false
	}
	isOffered, isWanted := matcher(offered), matcher(wanted)
	// A pattern is a path that it matches itself, and that settles most pairs cheaply.
	if !all(wanted, isOffered) {
		return false
	}
	samples, err := urlpath.Classes(slices.Concat(offered, wanted))
	return err == nil && all(samples, func(path string) bool { return isOffered(path) || !isWanted(path) })
}

func matcher(patterns []string) func(path string) bool {
	globs := make([]*urlpath.Glob, len(patterns))
	for i, pattern := range patterns {
		globs[i], _ = urlpath.ParseGlob(pattern) // the policy has loaded
	}
	return func(path string) bool {
		return slices.ContainsFunc(globs, func(g *urlpath.Glob) bool { return g.Match(path) })
	}
}
