package passage

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func readOne(t *testing.T, name, content string) ([]Passage, error) {
	t.Helper()
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	notes, err := Read(folder)
	return notes.Passages, err
}

func TestNotesAsPeopleSaveThem(t *testing.T) {
	samples := []struct {
		name, text string
		want       []string
	}{
		{"a.txt", "\n\n# Café\ntwo\n", []string{"3||# Café\ntwo"}},
		{
			"a.md",
			"---\ntitle: x\n---\n# Lab\n\n## SMB ##\n```sh\n# no heading\n```\n#### Deep\ntext\n\nSSH\n---\n#hash\n\n# Empty\n# Last\nend\n",
			[]string{
				"1||---\ntitle: x\n---", "6|Lab > SMB|## SMB ##\n```sh\n# no heading\n```", "10|Lab > SMB > Deep|#### Deep\ntext",
				"13|Lab > SSH|SSH\n---\n#hash", "17|Empty|# Empty", "18|Last|# Last\nend",
			},
		},
		{
			"a.jsonl",
			`{"z": "caf\u00e9", "a": {"id": 12345678901234567890, "on": [true, null]}}` + "\n\n" + `"one\ntwo"` + "\n",
			[]string{"1||z: café\na.id: 12345678901234567890\na.on: true", "3||one\ntwo"},
		},
	}
	for how, save := range map[string]func(string) string{
		"clean":         func(s string) string { return s },
		"BOM":           func(s string) string { return "\ufeff" + s },
		"CRLF":          strings.NewReplacer("\n", "\r\n").Replace,
		"CR":            strings.NewReplacer("\n", "\r").Replace,
		"no-break":      strings.NewReplacer(" ", "\u00a0").Replace,
		"stray spaces":  strings.NewReplacer("\n", " \t\n").Replace,
		"no final line": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		for _, sample := range samples {
			for _, name := range []string{sample.name, strings.ToUpper(sample.name)} {
				passages, err := readOne(t, name, save(sample.text))
				var got []string
				for _, p := range passages {
					got = append(got, fmt.Sprintf("%d|%s|%s", p.Line, p.Title, p.Text))
				}
				if err != nil || !slices.Equal(got, sample.want) {
					t.Errorf("%s, %s: got %q (%v), want %q", name, how, got, err, sample.want)
				}
			}
		}
	}
}

func TestBadNotesNameTheLine(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a.txt", "one\ncaf\xe9\n", "a.txt:2: this is not UTF-8"},
		{"a.txt", "\ufeffone\ncaf\xe9\n", "a.txt:2: this is not UTF-8"},
		{"a.md", "o\x00n\x00e\x00", "a.md:1: this is not UTF-8"},
		{"a.jsonl", "{}\n{} {}\n", "a.jsonl:2: invalid character"},
		{"a.jsonl", "{\n\"a\": 1\n}\n", "a.jsonl:1: unexpected end"},
		{"a.jsonl", strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1), "a.jsonl:1: nested more than 64"},
	} {
		if _, err := readOne(t, c.name, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestLinksAreNotFollowed(t *testing.T) {
	folder, outside := t.TempDir(), filepath.Join(t.TempDir(), "private.txt")
	if err := errors.Join(os.WriteFile(outside, []byte("private"), 0o600), os.Symlink(outside, folder+"/a.txt")); err != nil {
		t.Fatal(err)
	}
	notes, err := Read(folder)
	if err != nil || len(notes.Passages) > 0 || !slices.Equal(notes.Skipped, []string{"a.txt: a link or special file"}) {
		t.Errorf("got %+v, %v", notes, err)
	}
}

func TestCuttingLosesNothingAndKeepsLines(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"word", " ", ". ", "\n", "\n\n", strings.Repeat("語", 500), strings.Repeat("long ", 100)}
	for range 200 {
		var text, joined string
		for range random.IntN(40) {
			text += pieces[random.IntN(len(pieces))]
		}
		lines := strings.Split(text, "\n")
		for _, p := range cut(Passage{Line: 1}, text) {
			first, _, _ := strings.Cut(p.Text, "\n")
			if len(p.Text) > maxBytes || !utf8.ValidString(p.Text) || !strings.Contains(lines[p.Line-1], first) {
				t.Fatalf("bad passage %+v of %q", p, text)
			}
			joined += p.Text
		}
		if squeeze := strings.NewReplacer(" ", "", "\n", "").Replace; squeeze(joined) != squeeze(text) {
			t.Fatalf("%q became %q", text, joined)
		}
	}
}
