package verify

import (
	"errors"
	"fmt"
	"time"

	"postern/internal/audit"
)

// maxUnsigned is many times what a writer lets pass between checkpoints.
const maxUnsigned = time.Minute

// writer is what the checkpoints so far say of whoever wrote the next record.
type writer int

const (
	unknown writer = iota
	signing
	gone
)

type signatures struct {
	writer writer
	// unsigned is the first record after the last checkpoint, or zero. The others are of those records too.
	unsigned      uint64
	place         string
	began, latest time.Time
	// ended says that one of them is a supervisor's last, and vouched that some record's own writer has signed it.
	ended, vouched bool
}

func (c *Checker) checkSigned(line audit.Line, record audit.Record) {
	if record.Kind == audit.Checkpoint {
		c.result.Checkpoints++
	}
	switch {
	case c.Keys == nil:
	case record.Kind == audit.Checkpoint:
		c.checkpoint(line, record)
	case c.writer == gone || record.Seq == 1:
		c.fail(record.Seq, line.Place(), "record %d is not signed: the checkpoints were stripped, or it was put in later, or postern wrote it without --audit-key", record.Seq)
	default:
		if c.unsigned == 0 {
			c.unsigned, c.place, c.began = record.Seq, line.Place(), record.Time
		}
		c.latest, c.ended = record.Time, c.ended || record.Kind == audit.Session && record.Exit != nil
	}
}

func (c *Checker) checkpoint(line audit.Line, record audit.Record) {
	first, place := record.Seq, line.Place()
	if c.unsigned != 0 {
		first, place = c.unsigned, c.place
	}
	switch err := audit.CheckSignature(line.Text, record, c.Keys); {
	case errors.Is(err, audit.ErrForged):
		c.fail(first, place, "%s not as signed: the checkpoint at %s does not fit", areRecords(first, record.Seq), line.Place())
	case err != nil:
		c.fail(first, place, "%s not signed by a trusted key: see the checkpoint at %s, where %v", areRecords(first, record.Seq), line.Place(), err)
	case record.Reason == audit.ReasonLogOpened:
		// A writer's first checkpoint covers what it found in the file, and so vouches for none of it.
		if c.writer == signing || c.unsigned != 0 {
			c.unfinished(record.Seq-1, "the writer before record "+fmt.Sprint(record.Seq)+" did not close the log: it crashed, or its last records were cut")
		}
		c.writer = signing
	default:
		c.vouched, c.writer = true, signing
		if record.Reason == audit.ReasonLogClosed {
			c.writer = gone
		}
	}
	c.unsigned, c.ended = 0, false
}

// unfinished judges a writer's records that end with no closing checkpoint.
func (c *Checker) unfinished(last uint64, what string) {
	if c.unsigned != 0 {
		records := areRecords(c.unsigned, last)
		if span := c.latest.Sub(c.began); span > maxUnsigned {
			c.fail(c.unsigned, c.place, "%s unsigned over %v, though postern signs every few seconds: checkpoints were stripped", records, span.Round(time.Second))
		}
		if c.ended && !c.wasTorn {
			c.fail(c.unsigned, c.place, "%s unsigned, though their writer ended in good order: its last checkpoints were stripped", records)
		}
		c.doubt(c.unsigned, "%s after the writer's last checkpoint, and could have been changed or added", records)
	}
	c.doubt(last+1, "%s", what)
}

func (c *Checker) finishSigned() {
	r := &c.result
	switch {
	case c.Keys == nil:
		return
	case r.Checkpoints == 0:
		c.fail(c.unsigned, c.place, "no record is signed: the checkpoints were stripped, or postern wrote this without --audit-key")
	case c.writer != gone:
		c.unfinished(r.Last, "the log is not closed: its writer is at work or crashed, or its end was cut")
	}
	if from := max(r.First, c.From); c.doubts == 0 {
		r.Proven = append(r.Proven, fmt.Sprintf("%s as their writer signed them, and it closed the log", areRecords(from, r.Last)))
	} else if c.vouched {
		r.Proven = append(r.Proven, fmt.Sprintf("the records from %d on are as their writer signed them, but for what follows", from))
	}
}
