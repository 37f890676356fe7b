package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"postern/internal/plain"
)

// TornError is a record that a crash, or a writer still at work, left unfinished.
// It is the last line, unless the log was continued later.
type TornError struct {
	Path string
	Line int
}

func (e *TornError) Error() string {
	return fmt.Sprintf("%s:%d: this record was left unfinished", e.Path, e.Line)
}

// Records reads one file of a log in constant memory, without checking its chain. Reading
// can go on after a *TornError; any other error is the last thing yielded.
func Records(path string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(Record{}, unreadable(err))
			return
		}
		defer file.Close()
		for line, err := range Scan(file, path) {
			var record Record
			if err == nil {
				record, err = line.Record()
			}
			if !yield(record, err) || err != nil && !errors.As(err, new(*TornError)) {
				return
			}
		}
	}
}

// Record parses the line. An error names its place, and may be a *TornError.
func (l Line) Record() (Record, error) {
	record, err := parseRecord(l.Text)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return Record{}, &TornError{l.Path, l.Number}
	case err != nil:
		return Record{}, fmt.Errorf("%s: %w", l.Place(), err)
	}
	return record, nil
}

// ErrVersion is a record of a later release.
var ErrVersion = errors.New("upgrade postern")

// parseRecord returns io.ErrUnexpectedEOF for the beginning of a record.
func parseRecord(line []byte) (record Record, err error) {
	err = json.Unmarshal(line, &record)
	if err != nil && beginsRecord(line) {
		return record, io.ErrUnexpectedEOF
	}
	switch {
	case record.Version != formatVersion && record.Version != 0:
		return record, fmt.Errorf("this release does not know audit log version %d: %w", record.Version, ErrVersion)
	case err != nil:
		return record, fmt.Errorf("this is not an audit record (%s): name a log that postern wrote, with one record on each line", plain.Text(plain.Clip(err.Error(), 200)))
	case record.Version == 0:
		return record, errors.New(`this is not an audit record, since it has no "v": name a log that postern wrote`)
	}
	return record, nil
}

func opensRecord(line []byte) bool {
	return bytes.HasPrefix(line, []byte(opening)) || bytes.HasPrefix([]byte(opening), line)
}

func beginsRecord(line []byte) bool {
	return opensRecord(line) && errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}
