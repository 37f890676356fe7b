package urlpath

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// maxStates bounds the search, which patterns with many stars can make exponential.
const maxStates = 200_000

// ErrTooComplex says that Classes gave up.
var ErrTooComplex = errors.New("the path patterns overlap in too many ways to compare")

// position is how much of one glob has matched.
type position struct{ glob, token int }

// Classes returns one normalised path for each combination of the globs that
// some path matches, the combination of none included. Each glob is the String of a Glob.
func Classes(globs []string) (samples []string, err error) {
	split := regexp.MustCompile(`\*\*|%..|.`)
	tokens := make([][]string, len(globs))
	var start []position
	for i, glob := range globs {
		tokens[i], start = split.FindAllString(glob, -1), append(start, position{i, 0})
	}
	type state struct {
		path      string
		positions []position
	}
	visited, found := map[string]bool{}, map[string]bool{}
	for queue := []state{{"/", advance(tokens, start, "/")}}; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		// What may follow depends on whether the last segment is made of dots so far.
		segment := s.path[strings.LastIndexByte(s.path, '/')+1:]
		last := loosen(segment)
		last = last[strings.LastIndexByte(last, '/')+1:]
		if last != "" && !isDots(last) {
			last = "name"
		}
		key := fmt.Sprint(last, strings.Contains(segment, ";"), s.positions)
		normal, err := Normalize(s.path + "x")
		if visited[key] || err != nil || normal != s.path+"x" {
			continue
		}
		visited[key] = true
		if len(visited) > maxStates {
			return nil, ErrTooComplex
		}
		var matched []int
		next := map[string]bool{"/": true}
		for _, p := range s.positions {
			if p.token == len(tokens[p.glob]) {
				matched = append(matched, p.glob)
			} else if token := tokens[p.glob][p.token]; token[0] != '*' {
				next[token] = true
			}
		}
		if normal, _ := Normalize(s.path); normal == s.path && !found[fmt.Sprint(matched)] {
			found[fmt.Sprint(matched)], samples = true, append(samples, s.path)
		}
		for _, token := range append([]string{other(next)}, slices.Sorted(maps.Keys(next))...) {
			queue = append(queue, state{s.path + token, advance(tokens, s.positions, token)})
		}
	}
	return samples, nil
}

// other stands for every token that no glob expects here.
func other(expected map[string]bool) string {
	for b := range byte(255) {
		if token, _ := spell(fmt.Sprintf("%%%02X", 'x'+b)); !expected[token] && token != "." && loosen(token) != "/" {
			return token
		}
	}
	return "*" // which no glob can expect
}

func advance(tokens [][]string, from []position, token string) (to []position) {
	for _, p := range from {
		switch glob := tokens[p.glob]; {
		case p.token == len(glob):
			continue
		case glob[p.token] == "**", glob[p.token] == "*" && token != "/":
		case glob[p.token] == token:
			p.token++
		default:
			continue
		}
		// A star may match nothing.
		to = append(to, p)
		if p.token < len(tokens[p.glob]) && tokens[p.glob][p.token][0] == '*' {
			to = append(to, position{p.glob, p.token + 1})
		}
	}
	slices.SortFunc(to, func(a, b position) int { return cmp.Or(a.glob-b.glob, a.token-b.token) })
	return slices.Compact(to)
}
