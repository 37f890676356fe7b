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
	"postern/internal/plain"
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

// printer holds what one call of Print has come to.
type printer struct {
	Options
	out           *bufio.Writer
	held          []string
	read, matched int
}

// Print writes the records of each log in turn, without checking its chain. With Follow it goes on until ctx ends.
func Print(ctx context.Context, paths []string, to io.Writer, o Options) (err error) {
	if o.Follow && len(paths) > 1 {
		return fmt.Errorf("--follow takes one log, and these are %d: name the one that is being written", len(paths))
	}
	o.Filter.Prepare(paths)
	p := &printer{Options: o, out: bufio.NewWriter(to)}
	for _, path := range paths {
		err = errors.Join(err, p.print(ctx, path))
	}
	err = errors.Join(err, p.caughtUp())
	if err == nil && p.matched == 0 && o.Filter.Words != "" && !o.Follow {
		o.Notify(fmt.Sprintf("nothing matches %s, of %s", o.Filter.Words, plain.Count(p.read, "record")))
	}
	return err
}

func (p *printer) caughtUp() error {
	for _, text := range p.held {
		fmt.Fprintln(p.out, text)
	}
	p.held, p.Last = nil, -1
	return p.out.Flush()
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

func (p *printer) print(ctx context.Context, path string) error {
	wait := func() bool {
		if !p.Follow || p.caughtUp() != nil {
			return false
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(followInterval):
			return true
		}
	}
	fromPipe := isPipe(path) // which gives no sign that it has been caught up with
	var incomplete error
	strays := 0
	for line, err := range audit.Lines(path, wait) {
		if err != nil {
			return err
		}
		record, err := line.Record()
		if err != nil {
			_ = p.out.Flush() // so that the message is in its place; the last flush has the error
			p.Notify(err.Error())
			if !errors.As(err, new(*audit.TornError)) {
				strays, incomplete = strays+1, errors.New("not every line was a record")
			}
			if strays == maxStrays {
				return errors.New("the rest was not read, since this is no audit log")
			}
			continue
		}
		strays = 0
		if record.Kind != audit.Checkpoint {
			p.read++
		}
		if !p.Filter.Matches(record) {
			continue
		}
		p.matched++
		if text := p.word(line, record); p.Last >= 0 {
			p.held = append(p.held, text)
			p.held = p.held[max(0, len(p.held)-p.Last):]
		} else if _, err := fmt.Fprintln(p.out, text); err != nil {
			return err
		} else if fromPipe {
			_ = p.out.Flush() // the next write has the error
		}
	}
	return incomplete
}

func (o Options) word(line audit.Line, record audit.Record) string {
	if o.JSON {
		return JSON(line.Text)
	}
	return Line(record)
}
