// Package format lays policy files out in one way. It must never change anything
// but the space between tokens, nor leave a file half written.
package format

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"postern/internal/lang/outline"
	"postern/rules"
)

// Change is a file that is not laid out yet.
type Change struct {
	Path    string
	content []byte
}

// Plan formats files, and folders of them, in memory. Each file need only have sound
// syntax, since it may be one part of a policy.
func Plan(paths []string, notify func(string)) (changes []Change, err error) {
	planned := map[string]bool{}
	for _, path := range paths {
		sources, parts, err := rules.Sources(path)
		if err != nil {
			return nil, err
		}
		parts.Remark(notify)
		for _, source := range sources {
			content, err := layOut(source)
			if err != nil {
				return nil, &fs.PathError{Op: "format", Path: source.Path, Err: err}
			}
			if content != nil && !planned[source.Path] {
				planned[source.Path], changes = true, append(changes, Change{source.Path, content})
			}
		}
	}
	return changes, nil
}

// layOut returns the file's new bytes, or nil if it is fine as it is.
func layOut(source outline.Source) ([]byte, error) {
	text := hclwrite.Format(source.Text)
	if bytes.Equal(text, source.Text) {
		return nil, nil
	}
	if !sameMeaning(source.Text, text) {
		return nil, errors.New("formatting would change its meaning, so it is left as it is")
	}
	if info, err := os.Stat(source.Path); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	saved, err := os.ReadFile(source.Path)
	if err != nil {
		return nil, err
	}
	// The encoding to write in is the one that gives back the very bytes that were read.
	for _, e := range []encoding.Encoding{
		encoding.Nop, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		if again, err := e.NewEncoder().Bytes(source.Text); err == nil && bytes.Equal(again, saved) {
			return e.NewEncoder().Bytes(text)
		}
	}
	return nil, errors.New("some of its bytes are not text, and would be lost: save it as UTF-8")
}

// sameMeaning reports whether after parses, and has the tokens and comments of before.
func sameMeaning(before, after []byte) bool {
	if _, diagnostics := hclsyntax.ParseConfig(after, "", hcl.InitialPos); diagnostics.HasErrors() {
		return false
	}
	was, _ := hclsyntax.LexConfig(before, "", hcl.InitialPos)
	is, _ := hclsyntax.LexConfig(after, "", hcl.InitialPos)
	return slices.EqualFunc(was, is, func(a, b hclsyntax.Token) bool { return a.Type == b.Type && bytes.Equal(a.Bytes, b.Bytes) })
}
