package passage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"postern/internal/plain"
)

const (
	maxFileBytes   = 128 << 20
	maxFolderBytes = 512 << 20
)

// Folder is what a folder of notes holds.
type Folder struct {
	Passages []Passage
	Files    int
	// Skipped names each entry that was left out, and why. Hidden ones are not named.
	Skipped []string
}

// Read reads the notes in and below a folder, in the order of their names.
func Read(folder string) (*Folder, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, fmt.Errorf("%w: name a folder of notes", err)
	}
	defer root.Close()
	var notes Folder
	total := 0
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		split := splitter(name)
		switch {
		case err != nil:
			return located(folder, err)
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
		case !entry.Type().IsRegular():
			notes.Skipped = append(notes.Skipped, plain.Text(name)+": a link or special file")
		case split == nil:
			notes.Skipped = append(notes.Skipped, plain.Text(name)+": not named .txt, .md or .jsonl")
		default:
			where := plain.Text(filepath.Join(folder, name))
			text, err := readText(root, name)
			if err != nil {
				return located(where, err)
			}
			total += len(text)
			if total > maxFolderBytes {
				return fmt.Errorf("%s holds more than %d MiB of notes: index a part of it", folder, maxFolderBytes>>20)
			}
			passages, err := split(name, text)
			if err != nil {
				return located(where, err)
			}
			notes.Passages = append(notes.Passages, passages...)
			notes.Files++
		}
		return nil
	})
	return &notes, err
}

func splitter(name string) func(source, text string) ([]Passage, error) {
	switch strings.ToLower(path.Ext(name)) {
	case ".txt", ".text":
		return func(source, text string) ([]Passage, error) { return cut(Passage{Source: source, Line: 1}, text), nil }
	case ".md", ".markdown":
		return func(source, text string) ([]Passage, error) { return sections(source, text), nil }
	case ".jsonl", ".ndjson":
		return records
	}
	return nil
}

// lineError is a fault in one line of a note.
type lineError struct {
	line  int
	cause string
}

func (e lineError) Error() string { return fmt.Sprintf("%d: %s", e.line, e.cause) }

func located(file string, err error) error {
	if errors.As(err, new(lineError)) {
		return fmt.Errorf("%s:%w", file, err)
	}
	return fmt.Errorf("%s: %s", file, plain.Text(err.Error()))
}

// readText returns a file's lines, each ended by one line feed and no space.
func readText(root *os.Root, name string) (string, error) {
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil {
		return "", err
	} else if info.Size() > maxFileBytes {
		return "", fmt.Errorf("larger than %d MiB: split it", maxFileBytes>>20)
	}
	content, err := io.ReadAll(plain.Reader(file))
	if err != nil {
		return "", err
	}
	var text strings.Builder
	number := 0
	// A no-break space after # looks like a heading to the one who typed it.
	tidy := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u00a0", " ")
	for line := range strings.Lines(tidy.Replace(string(content))) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", lineError{number, "this is not UTF-8 text: save the file as UTF-8"}
		}
		// Joining files leaves their byte order marks at the start of lines.
		text.WriteString(strings.TrimRight(strings.TrimPrefix(line, "\ufeff"), " \t\n") + "\n")
	}
	return text.String(), nil
}
