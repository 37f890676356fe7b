package view

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxMatches bounds the mounts that one pattern can ask for.
const maxMatches = 5000

func placeOf(folder, home, path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	if filepath.IsAbs(path) {
		return path
	}
	return folder + "/" + path
}

// glob takes only the user's own text as a pattern, not the folder that it is relative to.
// The last path that it returns is the pattern itself, taken literally.
func glob(folder, home, pattern string) (found []string, err error) {
	literal := placeOf(folder, home, pattern)
	own := strings.TrimPrefix(pattern, "~")
	escaped := strings.NewReplacer(`\`, `\\`, `[`, `\[`, `*`, `\*`, `?`, `\?`).Replace(strings.TrimSuffix(literal, own)) + own
	switch {
	case strings.Contains(own, "**"):
		escaped = strings.NewReplacer(`{`, `\{`, `}`, `\}`).Replace(escaped)
		found, err = doublestar.FilepathGlob(escaped, doublestar.WithNoFollow())
	case isPattern(own):
		found, err = filepath.Glob(filepath.Clean(escaped))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w: check its brackets", pattern, err)
	}
	if len(found) > maxMatches {
		return nil, fmt.Errorf("%s matches more than %d paths: name the folders that hold them", pattern, maxMatches)
	}
	return append(found, literal), nil
}

func isPattern(path string) bool { return strings.ContainsAny(path, `*?[\`) }

// matches applies patterns from the working directory, and from the top of a repository that is shared.
func (p *planner) matches(setting string, patterns []string) (paths []string, err error) {
	for _, pattern := range patterns {
		if pattern == "" {
			return nil, fmt.Errorf("%s was given an empty pattern: name a file", setting)
		}
		for _, folder := range p.tops {
			found, err := glob(folder, p.Home, pattern)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", setting, err)
			}
			paths = append(paths, found...)
		}
	}
	return paths, nil
}
