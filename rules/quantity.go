package rules

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"postern/rules/internal/syntax"
)

// maxCount is far above real use, and far below where sums overflow.
const maxCount = 1 << 40

func (d *decoder) count(v syntax.Value, least, most int64) int64 {
	n, _ := syntax.One(d.Reader, v, func(text string) (int64, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return 0, syntax.Wrong(text, "is not a usable number here", fmt.Sprintf("write a whole number from %d to %d", least, most))
		}
		return n, nil
	})
	return n
}

func (d *decoder) size(v syntax.Value, least, most uint64) int64 {
	n, _ := syntax.One(d.Reader, v, func(text string) (uint64, error) {
		n, err := humanize.ParseBytes(text)
		if err != nil || n < least || n > most || strings.Contains(text, ",") {
			return 0, syntax.Wrong(text, "is not a usable size here",
				fmt.Sprintf(`write one from %q to %q, such as "64KB"`, humanize.IBytes(least), humanize.IBytes(most)))
		}
		return n, nil
	})
	return int64(n)
}

func (d *decoder) text(v syntax.Value) string {
	d.Expect(v, syntax.String)
	return strings.ReplaceAll(v.Text, "\r\n", "\n")
}

// relativePath reads a path that is relative to the file it is written in.
func (d *decoder) relativePath(v syntax.Value) string {
	path, _ := syntax.One(d.Reader, v, func(text string) (string, error) {
		if strings.HasPrefix(text, "~") {
			return "", syntax.Wrong(text, "begins with ~, which is not expanded here", "write the full path, or one relative to this file")
		}
		if _, err := parsePath(text); err != nil || filepath.IsAbs(text) {
			return text, err
		}
		return filepath.Abs(filepath.Join(filepath.Dir(v.Range.Filename), text))
	})
	return path
}

func (d *decoder) pattern(v syntax.Value, before, after string) *regexp.Regexp {
	pattern, _ := syntax.One(d.Reader, v, func(text string) (*regexp.Regexp, error) {
		// It is checked alone first, or "a)|(b" would escape what goes around it.
		_, err := regexp.Compile(text)
		var pattern *regexp.Regexp
		if err == nil {
			pattern, err = regexp.Compile(before + text + after)
		}
		if err != nil {
			return nil, syntax.Mistake{Cause: err.Error(), Fix: `use RE2 syntax, and write each backslash twice, as in "\\d+"`}
		}
		return pattern, nil
	})
	return pattern
}

// parseChoice reads one of a few words, in any letter case.
func parseChoice[T ~string](what string, choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		var words []string
		for _, choice := range choices {
			if strings.EqualFold(text, string(choice)) {
				return choice, nil
			}
			words = append(words, string(choice))
		}
		return "", syntax.Wrong(text, "is not "+what, "use one of "+strings.Join(words, ", "))
	}
}

func asIs(text string) (string, error) { return text, nil }
