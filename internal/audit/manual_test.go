package audit

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualHasEveryFieldKindAndReason(t *testing.T) {
	manual, err := os.ReadFile("../../docs/audit.md")
	check(t, err)
	var words []string
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Record]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			words = append(words, name)
		}
	}
	// A code is a constant, or a literal that is given to Note or to an entry.
	codes := regexp.MustCompile(`(?:\b[Rr]eason[A-Z]\w* +(?:Reason +)?=|\w+ +rules\.Reason +=|\t\w+ +Kind =|\.Note\(audit\.\w+,|Kind: audit\.\w+, Reason:) "(\w+)"`)
	for _, folder := range []string{"agent", "dnsguard", "internal", "proxy", "rules"} {
		check(t, filepath.WalkDir("../../"+folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			for _, match := range codes.FindAllSubmatch(source, -1) {
				if !strings.Contains(string(match[0]), " Kind =") || filepath.Base(filepath.Dir(path)) == "audit" {
					words = append(words, string(match[1]))
				}
			}
			return err
		}))
	}
	if len(words) < 100 {
		t.Errorf("only %d words were found: %q", len(words), words)
	}
	for _, word := range words {
		if !strings.Contains(string(manual), "`"+word+"`") {
			t.Errorf("docs/audit.md lacks `%s`", word)
		}
	}
}
