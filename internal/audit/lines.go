package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"strconv"
	"time"

	"postern/internal/plain"
)

// maxLine is far more than the largest record needs.
const maxLine = 1 << 20

// ErrLongLine ends the reading of a file.
var ErrLongLine = errors.New("this line is longer than 1 MiB, so it is no audit record: name a log that postern wrote")

// Line is a line of a log as it was written, whatever byte order mark and line ends it has gained since.
type Line struct {
	Path   string
	Number int
	// Text is good until the next line is read.
	Text []byte
}

// Place names the line in a message.
func (l Line) Place() string { return fmt.Sprintf("%s:%d", l.Path, l.Number) }

// Reformatted reports whether the line begins otherwise than postern would have it.
func (l Line) Reformatted() bool { return !opensRecord(l.Text) }

// Scan yields the lines of one file that are not blank. An error is the last thing yielded.
func Scan(file io.Reader, path string) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		lines := bufio.NewScanner(plain.Reader(bufio.NewReaderSize(file, 64<<10)))
		lines.Buffer(nil, maxLine)
		line := Line{Path: path, Number: 1}
		for ; lines.Scan(); line.Number++ {
			line.Text = asWritten(lines.Bytes())
			if len(line.Text) > 0 && !yield(line, nil) {
				return
			}
		}
		line.Text = nil
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			yield(line, fmt.Errorf("%s: %w", line.Place(), ErrLongLine))
		} else if lines.Err() != nil {
			yield(line, unreadable(lines.Err()))
		}
	}
}

func unreadable(err error) error { return fmt.Errorf("cannot read the audit log: %w", err) }

// asWritten keeps the spaces at the end of a torn line, which may be the record's own.
func asWritten(text []byte) []byte {
	text = bytes.TrimRight(bytes.TrimLeft(bytes.TrimPrefix(text, []byte("\ufeff")), " \t\r"), "\r")
	if whole := bytes.TrimRight(text, " \t"); bytes.HasSuffix(whole, []byte(`"}`)) {
		return whole
	}
	return text
}

// Lines yields a whole log: the files that were set aside, and then the current one,
// even while it is being rotated. An error is the last thing yielded.
//
// If wait is not nil, it is called whenever every whole line so far has been yielded.
// It returns true once there may be more, or false to end.
func Lines(path string, wait func() bool) iter.Seq2[Line, error] { return linesFrom(path, 0, wait) }

// linesFrom passes over the files that end before the record seq.
func linesFrom(path string, seq uint64, wait func() bool) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		for more := true; more; {
			source, err := openFrom(path, seq, wait)
			if err != nil {
				yield(Line{Path: path}, unreadable(err))
				return
			}
			for line, err := range Scan(source, source.file.Name()) {
				if n, ok := seqOf(line.Text); ok {
					seq = n + 1
				}
				more = yield(line, err) && err == nil
				if !more {
					break
				}
			}
			_ = source.file.Close()
			if last, isRotated := RotatedAfter(source.file.Name()); isRotated && source.file.Name() != path {
				seq = last + 1
			} else {
				more = more && source.replaced
			}
		}
	}
}

// openFrom opens the file that holds the record seq, or else the first after it.
func openFrom(path string, seq uint64, wait func() bool) (*growing, error) {
	// The current file is opened before the others are listed, so a rotation between the two hides nothing.
	current, err := os.Open(path)
	earlier := rotated(path)
	for tries := 0; errors.Is(err, fs.ErrNotExist) && (earlier != nil || seq > 0) && tries < 100; tries++ {
		time.Sleep(10 * time.Millisecond) // it may be between two names
		current, err = os.Open(path)
		earlier = rotated(path)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range earlier {
		if last, _ := RotatedAfter(name); last < seq {
			continue
		}
		file, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) { // --audit-keep has just deleted it
			continue
		}
		_ = current.Close()
		return &growing{file: file, replaced: true}, err
	}
	return &growing{file: current, wait: wait}, nil
}

// growing reads a file that may still be written to.
type growing struct {
	file *os.File
	wait func() bool
	read int64
	// replaced says that the log goes on in another file.
	replaced bool
}

func (g *growing) Read(buffer []byte) (int, error) {
	for {
		n, err := g.file.Read(buffer)
		g.read += int64(n)
		if !errors.Is(err, io.EOF) || g.replaced {
			return n, err
		}
		held, err := g.file.Stat()
		if err != nil || !held.Mode().IsRegular() {
			return 0, io.EOF
		}
		// A file that has been replaced is read once more, for what came just before that.
		named, err := os.Stat(g.file.Name())
		g.replaced = err == nil && !os.SameFile(held, named) || held.Size() < g.read
		if !g.replaced && (g.wait == nil || !g.wait()) {
			return 0, io.EOF
		}
	}
}

// seqOf reads a whole record's number without parsing the rest.
func seqOf(text []byte) (uint64, bool) {
	rest, begins := bytes.CutPrefix(text, []byte(opening))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	seq, err := strconv.ParseUint(string(digits), 10, 64)
	return seq, begins && err == nil && bytes.HasSuffix(text, []byte(`"}`))
}
