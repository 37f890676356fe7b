package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"postern/internal/plain"
)

// maxLine is far more than the largest record needs.
const maxLine = 1 << 20

// TornError is a record that a crash, or a writer still at work, left unfinished.
// It is the last line, unless the log was continued later.
type TornError struct {
	Path string
	Line int
}

func (e *TornError) Error() string {
	return fmt.Sprintf("%s:%d: this record was left unfinished", e.Path, e.Line)
}

// Records reads a log in constant memory, without checking its chain. Reading
// can go on after a *TornError; any other error is the last thing yielded.
func Records(path string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(Record{}, fmt.Errorf("cannot read the audit log: %w", err))
			return
		}
		defer file.Close()
		lines := bufio.NewScanner(plain.Reader(file))
		lines.Buffer(nil, maxLine)
		number := 1
		for ; lines.Scan(); number++ {
			line := bytes.TrimSpace(lines.Bytes())
			if len(line) == 0 {
				continue
			}
			record, err := parseRecord(line)
			switch {
			case errors.Is(err, io.ErrUnexpectedEOF):
				if !yield(Record{}, &TornError{path, number}) {
					return
				}
			case err != nil:
				yield(Record{}, fmt.Errorf("%s:%d: %w", path, number, err))
				return
			case !yield(record, nil):
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(Record{}, fmt.Errorf("%s:%d: this line is longer than %d MiB, so it is no audit record: name a log that postern wrote", path, number, maxLine>>20))
		} else if err != nil {
			yield(Record{}, fmt.Errorf("cannot read the audit log: %w", err))
		}
	}
}

// parseRecord returns io.ErrUnexpectedEOF for the beginning of a record.
func parseRecord(line []byte) (record Record, err error) {
	err = json.Unmarshal(line, &record)
	if err != nil && beginsRecord(line) {
		return record, io.ErrUnexpectedEOF
	}
	switch {
	case record.Version != formatVersion && record.Version != 0:
		return record, fmt.Errorf("this release does not know audit log version %d: upgrade postern", record.Version)
	case err != nil:
		return record, fmt.Errorf("this is not an audit record (%s): name a log that postern wrote, with one record on each line", plain.Text(plain.Clip(err.Error(), 200)))
	case record.Version == 0:
		return record, errors.New(`this is not an audit record, since it has no "v": name a log that postern wrote`)
	}
	return record, nil
}

func beginsRecord(line []byte) bool {
	opening := fmt.Appendf(nil, `{"v":%d,"seq":`, formatVersion)
	return (bytes.HasPrefix(line, opening) || bytes.HasPrefix(opening, line)) &&
		errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}
