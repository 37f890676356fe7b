// Package verify checks a log's chain and signatures, in constant memory. It must
// never call a record proven that neither a trusted key nor a given head covers.
package verify

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"strings"

	"aead.dev/minisign"

	"postern/internal/audit"
)

// Options is what the one who asks knows of the log.
type Options struct {
	Keys []minisign.PublicKey
	// Head, if set, is the hash, in lower-case hex, of a line that the log must hold.
	Head string
	// From, if set, excuses the records before it from being there and from being signed.
	From uint64
	// Strict makes a fault of every gap in the proof.
	Strict bool
	// Excerpt says that the lines may begin and end anywhere in their log.
	Excerpt bool
}

// Fault is the first thing that is wrong with a log.
type Fault struct {
	// Seq is the first record that cannot be trusted, and Place a file with, if one is to blame, its line.
	Seq   uint64 `json:"seq"`
	Place string `json:"place"`
	Cause string `json:"cause"`
}

// Checker takes a log's lines in order, and stops at the first fault.
type Checker struct {
	Options
	result Result
	path   string
	// before is the line before, without its text, and wasTorn says that it was no whole record.
	before  audit.Line
	wasTorn bool
	// stray is a line that is no record, until the next shows whether this is a log at all.
	stray error
	// strayPlace is that line's place.
	strayPlace string
	// pruned says that --audit-keep may have deleted the beginning.
	pruned, headSeen bool
	headSeq          uint64
	doubts           int
	signatures
	// cannot is why no answer is possible.
	cannot error
}

// New makes a checker for the log of that name.
func New(path string, options Options) *Checker { return &Checker{Options: options, path: path} }

// Log checks a whole log. An error means that there is no answer.
func Log(path string, options Options) (Result, error) {
	c := New(path, options)
	for range c.Read(audit.Lines(path, nil)) {
		if c.Fault() != nil {
			break
		}
	}
	return c.Finish()
}

// Fault is the first fault so far, or nil.
func (c *Checker) Fault() *Fault { return c.result.Fault }

// Read checks lines, and yields their records, those after a fault too.
func (c *Checker) Read(lines iter.Seq2[audit.Line, error]) iter.Seq[audit.Record] {
	return func(yield func(audit.Record) bool) {
		for line, err := range lines {
			if err != nil && !errors.Is(err, audit.ErrLongLine) {
				c.cannot = err
				return
			}
			var record audit.Record
			if err == nil {
				record, err = line.Record()
			}
			if c.Fault() == nil {
				c.take(line, record, err)
			}
			if c.cannot != nil || err == nil && !yield(record) {
				return
			}
		}
	}
}

func (c *Checker) take(line audit.Line, record audit.Record, err error) {
	torn := err != nil && errors.As(err, new(*audit.TornError))
	switch {
	case c.stray != nil:
		c.settleStray(err == nil)
		return
	case torn:
		c.note(fmt.Sprintf("%s was left unfinished, as by a crash or a full disk", line.Place()))
	case err != nil:
		c.stray, c.strayPlace = err, line.Place()
		if bytes.IndexByte(line.Text, 0) >= 0 {
			c.stray = fmt.Errorf("%s: this line holds zero bytes, as a power cut can leave, or UTF-16 with no byte order mark", line.Place())
		}
		return
	case line.Reformatted():
		c.fail(c.result.Last+1, line.Place(), "record %d was written anew, as by a JSON tool or a log shipper: only postern's own bytes can be verified", c.result.Last+1)
		return
	default:
		c.link(line, record)
		if c.Fault() == nil && record.Seq >= c.From {
			c.checkSigned(line, record)
		}
		if c.Fault() != nil {
			return
		}
		c.result.Records, c.result.Last = c.result.Records+1, record.Seq
	}
	sum := sha256.Sum256(line.Text)
	c.result.Head = hex.EncodeToString(sum[:])
	if c.result.Head == c.Head {
		c.headSeen, c.headSeq = true, c.result.Last
	}
	c.before, c.wasTorn = audit.Line{Path: line.Path, Number: line.Number}, torn
}

// settleStray decides between a log with a bad line, and a file that this release cannot judge.
func (c *Checker) settleStray(recordFollows bool) {
	if !recordFollows && (c.result.Records == 0 || errors.Is(c.stray, audit.ErrVersion)) {
		c.cannot = c.stray
		return
	}
	cause, _, _ := strings.Cut(strings.TrimPrefix(c.stray.Error(), c.strayPlace+": "), ": name a log")
	c.fail(c.result.Last+1, c.strayPlace, "record %d should be here, but %s", c.result.Last+1, cause)
}

// link checks a record against the line before it.
func (c *Checker) link(line audit.Line, record audit.Record) {
	next, linked := c.result.Last+1, record.Prev == c.result.Head
	if c.result.Head == "" {
		linked = record.Prev == strings.Repeat("0", 2*sha256.Size)
	}
	if c.result.Records == 0 {
		c.result.First = record.Seq
		_, c.pruned = audit.RotatedAfter(line.Path)
		if record.Seq > 1 && (c.result.Head == "") != linked {
			c.beginLate(line, record.Seq)
			return
		}
	}
	switch {
	case linked && record.Seq == next:
	case linked:
		c.fail(next, line.Place(), "record %d was changed: it bears the number %d", next, record.Seq)
	case c.wasTorn:
		c.fail(next, c.before.Place(), "record %d was cut short or put in later: after a crash, the next record would link to the unfinished line", next)
	case record.Seq > next:
		c.fail(next, line.Place(), "%s missing before this line, or out of order", areRecords(next, record.Seq-1))
	case record.Seq < next:
		c.fail(next, line.Place(), "record %d should be here, but this is a record %d: it was repeated, moved or put in later", next, record.Seq)
	case next == 1:
		c.fail(1, line.Place(), "record 1 was changed: its prev is not zero")
	default:
		c.fail(next-1, c.before.Place(), "record %d was changed, or else the hash of it in the next record was", next-1)
	}
}

// beginLate judges a log whose first record is not the first that was written.
func (c *Checker) beginLate(line audit.Line, first uint64) {
	if wanted := max(1, c.From); first > wanted && !c.Excerpt && (c.From > 0 || !c.pruned) {
		c.fail(wanted, line.Place(), "%s missing before this line: put the rotated files beside this one or, if you expect that, give --from %d", areRecords(wanted, first-1), first)
	} else if c.From == 0 {
		c.doubt(1, "%s not here, as after --audit-keep", areRecords(1, first-1))
	}
}

func (c *Checker) fail(seq uint64, place, format string, args ...any) {
	if c.Fault() == nil {
		c.result.Fault = &Fault{seq, place, fmt.Sprintf(format, args...)}
	}
}

// Finish gives the answer once all lines have been read. An error means that there is none.
func (c *Checker) Finish() (Result, error) {
	if c.stray != nil && c.cannot == nil {
		c.settleStray(false)
	}
	r := &c.result
	switch {
	case c.Fault() != nil:
	case c.cannot != nil:
		return *r, c.cannot
	case c.Excerpt:
	case r.Records == 0:
		c.fail(1, c.path, "it holds no record, and postern leaves no log empty that it could write to")
	case c.Head != "" && !c.headSeen:
		c.fail(r.Last+1, c.path, "no line has the hash given with --head: the log was cut after record %d, or rewritten, or is another log", r.Last)
	case r.Last < c.From:
		c.fail(r.Last+1, c.path, "the log ends at record %d, before --from", r.Last)
	default:
		c.finishSigned()
		c.finishHead()
	}
	switch {
	case c.Fault() != nil:
		r.Head, r.Proven, r.Unproven = "", nil, nil
	case r.Proven == nil:
		r.Strength = Consistent
	case c.doubts > 0 || c.From > r.First:
		r.Strength = Partial
	default:
		r.Strength = Proven
	}
	return *r, nil
}

func (c *Checker) finishHead() {
	r := &c.result
	if c.headSeen {
		r.Proven = append(r.Proven, fmt.Sprintf("%s as when the head was taken", areRecords(r.First, c.headSeq)))
	}
	switch {
	case c.Keys != nil:
	case c.headSeen && c.headSeq < r.Last:
		c.doubt(c.headSeq+1, "%s after the head, and anyone who can write the file could have made them", areRecords(c.headSeq+1, r.Last))
	case c.headSeen:
	case r.Checkpoints > 0:
		c.doubt(r.First, "the log is signed, but without --key a rewrite with a new chain would not show")
	default:
		c.doubt(r.First, "the log is not signed, so a rewrite with a new chain would not show: give --head, or write it with --audit-key")
	}
	if !c.headSeen {
		r.Unproven = append(r.Unproven, "without --head, records cut from the end would not show")
	}
}
