package schema

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// manual gives, for each page, the words that begin a piece of code in it or are set there.
func manual(t *testing.T) (pages []map[string]bool) {
	t.Helper()
	paths, _ := filepath.Glob("../../../docs/*.md") // the pattern is sound
	inCode := regexp.MustCompile("`(\\w+)[` ]|(\\w+) += |(\\w+) (?:\"[^\"]*\" )?\\{")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		words := map[string]bool{"": true} // the top level
		for _, match := range inCode.FindAllStringSubmatch(string(text), -1) {
			words[match[1]+match[2]+match[3]] = true
		}
		pages = append(pages, words)
	}
	return pages
}

func TestTheManualShowsEachAttributeWithItsBlock(t *testing.T) {
	pages := manual(t)
	for path, b := range Policy.All() {
		shown := func(word string) bool {
			return slices.ContainsFunc(pages, func(words map[string]bool) bool { return words[b.Type] && words[word] })
		}
		if !shown(b.Type) {
			t.Errorf("no page under docs/ shows the block %v", path)
		}
		for _, a := range b.Attributes {
			if !shown(a.Name) {
				t.Errorf("no page under docs/ shows both the block %v and its attribute %s", path, a.Name)
			}
		}
	}
}
