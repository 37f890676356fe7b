// Package convert reads and writes other tools' policies. It must never allow
// more than the original did: what the other side cannot say is left out, and named.
package convert

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"postern/internal/plain"
	"postern/internal/review/compose"
)

const (
	// maxInput holds a list of 100,000 names.
	maxInput = 4 << 20
	// maxNotes keeps a long list's remarks readable.
	maxNotes = 200
)

// Result is a converted policy, and what the reader should know about it.
type Result struct {
	Text []byte
	// Notes is not yet safe to show on a terminal.
	Notes []string
}

// notes keeps each remark once.
type notes struct {
	list []string
	seen map[string]bool
}

func (n *notes) note(format string, args ...any) {
	text := plain.Clip(fmt.Sprintf(format, args...), 1000)
	if n.seen == nil {
		n.seen = map[string]bool{}
	}
	if !n.seen[text] {
		n.seen[text], n.list = true, append(n.list, text)
	}
}

func (n *notes) clipped() []string {
	if more := len(n.list) - maxNotes; more > 0 {
		return append(n.list[:maxNotes:maxNotes], fmt.Sprintf("and %d more remarks", more))
	}
	return n.list
}

// Import names a foreign file, and says how to read it.
type Import struct {
	Format, Path string
	// Select names the NetworkPolicy, service or ACL to take from a file with several.
	Select string
	// Deny says that a Squid list is of names to refuse.
	Deny bool
}

// importer turns one file into a policy. After a mistake it goes on with zero values, and err keeps the first.
type importer struct {
	Import
	notes
	out compose.File
	err error
	// mark ends each rule's name, so that two imports can be parts of one policy.
	mark string
	// written counts entries where a small file could make very many.
	written int
}

// Do returns a policy that has been seen to load.
func (in Import) Do() (Result, error) {
	read := map[string]func(*importer, []byte){
		"k8s": (*importer).kubernetes, "tool-json": (*importer).tool, "smokescreen": (*importer).smokescreen, "squid": (*importer).squid, "srt": (*importer).srt,
	}[in.Format]
	switch {
	case read == nil:
		return Result{}, fmt.Errorf("--from %q is not a format: write k8s, tool-json, smokescreen, squid or srt", in.Format)
	case in.Deny && in.Format != "squid":
		return Result{}, fmt.Errorf("--deny is for a Squid list, and a %s file says itself what it refuses: leave it out", in.Format)
	case in.Select != "" && (in.Format == "tool-json" || in.Format == "srt"):
		return Result{}, fmt.Errorf("--select has nothing to choose from in a %s file: leave it out", in.Format)
	}
	text, err := readInput(in.Path)
	if err != nil {
		return Result{}, err
	}
	convert := func(mark string) *importer {
		i := &importer{Import: in, mark: mark}
		i.out.Comment("Imported by postern from the %s format.", in.Format)
		read(i, text)
		return i
	}
	i := convert("")
	if i.err == nil && in.Format != "tool-json" { // whose rules are named after their tool
		i = convert(fmt.Sprintf("-%.3x", sha256.Sum256([]byte(i.out.String()))))
	}
	if i.err != nil {
		return Result{}, i.err
	}
	if text, _, err = i.out.Load("imported.hcl"); err != nil {
		return Result{}, fmt.Errorf("%s holds a value that a policy cannot: correct it there\n%w", plain.Text(in.Path), err)
	}
	return Result{text, i.clipped()}, nil
}

func readInput(path string) ([]byte, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(plain.Reader(file), maxInput+1))
	if len(text) > maxInput {
		return nil, fmt.Errorf("%s is larger than %d MiB: split it", plain.Text(path), maxInput>>20)
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}

func (i *importer) at(line int, format string, args ...any) string {
	return fmt.Sprintf("%s:%d: %s", i.Path, max(line, 1), fmt.Sprintf(format, args...))
}

func (i *importer) fail(line int, format string, args ...any) {
	if i.err == nil {
		i.err = fmt.Errorf("%s", plain.Text(plain.Clip(i.at(line, format, args...), 2000)))
	}
}

func (i *importer) noteAt(line int, format string, args ...any) {
	i.note("%s", i.at(line, format, args...))
}

func (i *importer) rule(verdict, name string, body func()) {
	i.out.Gap()
	i.out.Block(verdict, i.out.Label(name)+i.mark, body)
}
