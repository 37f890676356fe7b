package format

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

const (
	untidy = "# caf\u00e9\nallow \"a\" {\n\tdomains=[\"a.example\"] // why\n ports = [ 443 ]\n}\nagent {\ninstructions = <<E\n   as  typed\nE\n}\n"
	tidy   = "# caf\u00e9\nallow \"a\" {\n  domains = [\"a.example\"] // why\n  ports   = [443]\n}\nagent {\n  instructions = <<E\n   as  typed\nE\n}\n"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyTheLayoutChanges(t *testing.T) {
	for _, e := range []encoding.Encoding{
		encoding.Nop, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, ending := range []string{"\n", "\r\n"} {
			saved := func(text string) []byte {
				return must(e.NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", ending))))
			}
			folder := t.TempDir()
			file, link := filepath.Join(folder, "real"), filepath.Join(folder, "link.hcl")
			must(0, os.WriteFile(file, saved(untidy), 0o600))
			must(0, os.Chmod(file, 0o640))
			must(0, os.Symlink("real", link))
			for _, change := range must(Plan([]string{folder}, nil)) {
				must(0, change.Save())
			}
			if got := must(os.ReadFile(file)); !bytes.Equal(got, saved(tidy)) {
				t.Errorf("%v %q: got %q", e, ending, got)
			}
			if must(os.Stat(file)).Mode() != 0o640 || must(os.Readlink(link)) != "real" || len(must(os.ReadDir(folder))) != 2 || must(Plan([]string{link}, nil)) != nil {
				t.Errorf("%v %q: the mode or the folder changed, or the file is not settled", e, ending)
			}
		}
	}
}

func TestBytesThatWouldBeLostAreRefused(t *testing.T) {
	text := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte("a=1 # ")))
	path := filepath.Join(t.TempDir(), "p.hcl")
	must(0, os.WriteFile(path, append(text, 0x00, 0xd8, '\n', 0), 0o600)) // half of a surrogate pair
	if _, err := Plan([]string{path}, nil); err == nil || !strings.Contains(err.Error(), "would be lost") {
		t.Errorf("got %v", err)
	}
}

func TestAChangeOfMeaningIsSeen(t *testing.T) {
	for _, after := range []string{strings.Replace(tidy, "as  typed", "as typed", 1), strings.Replace(tidy, " // why", "", 1), tidy + "}"} {
		if sameMeaning([]byte(untidy), []byte(after)) {
			t.Errorf("passed:\n%s", after)
		}
	}
}
