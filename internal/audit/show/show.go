package show

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"postern/internal/audit"
)

const (
	followInterval = 200 * time.Millisecond
	// maxStrays is how many lines in a row may be no records before the file counts as no log.
	maxStrays = 5
	// MaxLast bounds what is held back for Options.Last.
	MaxLast = 100_000
)

// Options says what to print.
type Options struct {
	Filter       Filter
	JSON, Follow bool
	// Last, unless negative, keeps only so many of the records that are there already.
	Last int
	// Notify is told of each line that is no record.
	Notify func(string)
}

// Print writes a log's records, without checking its chain. With Follow it goes on until ctx ends.
func Print(ctx context.Context, path string, to io.Writer, o Options) error {
	out := bufio.NewWriter(to)
	var held []string
	caughtUp := func() error {
		for _, text := range held {
			fmt.Fprintln(out, text)
		}
		held, o.Last = nil, -1
		return out.Flush()
	}
	wait := func() bool {
		if !o.Follow || caughtUp() != nil {
			return false
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(followInterval):
			return true
		}
	}
	// A pipe gives no sign that it has been caught up with.
	info, err := os.Stat(path)
	fromPipe := err == nil && !info.Mode().IsRegular()
	var incomplete error
	strays := 0
	for line, err := range audit.Lines(path, wait) {
		if err != nil {
			return errors.Join(err, caughtUp())
		}
		record, err := line.Record()
		if err != nil {
			_ = out.Flush() // so that the message is in its place; the last flush has the error
			o.Notify(err.Error())
			if !errors.As(err, new(*audit.TornError)) {
				strays, incomplete = strays+1, errors.New("not every line was a record")
			}
			if strays == maxStrays {
				return errors.Join(errors.New("the rest was not read, since this is no audit log"), caughtUp())
			}
			continue
		}
		strays = 0
		if !o.Filter.Matches(record) {
			continue
		}
		if text := o.word(line, record); o.Last >= 0 {
			held = append(held, text)
			held = held[max(0, len(held)-o.Last):]
		} else if _, err := fmt.Fprintln(out, text); err != nil {
			return err
		} else if fromPipe {
			_ = out.Flush() // the next write has the error
		}
	}
	return errors.Join(incomplete, caughtUp())
}

func (o Options) word(line audit.Line, record audit.Record) string {
	if o.JSON {
		return JSON(line.Text)
	}
	return Line(record)
}
