package audit

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"aead.dev/minisign"
)

const (
	// segmentAge is how long a line that has been read waits for company.
	segmentAge  = 20 * time.Second
	cursorBytes = 256
)

// ReasonSpoolFailed is in the record that says that segments cannot be written.
const ReasonSpoolFailed = "spool_failed"

// ErrSpool marks a log that is whole, but not all in its spool.
var ErrSpool = errors.New("the spool lacks the end of the audit log")

// CursorPath is the file beside a log that says how much of it has been spooled.
func CursorPath(log string) string {
	return filepath.Join(filepath.Dir(log), "."+filepath.Base(log)+".spooled")
}

// cursor is where a stream has got to: its length, and its last record and line.
type cursor struct {
	Version int    `json:"v"`
	Stream  string `json:"stream"`
	Offset  int64  `json:"offset"`
	Seq     uint64 `json:"seq"`
	Hash    string `json:"hash"`
}

// spool copies a log into sealed segments. It reads the log's files, so it costs a writer
// nothing and catches up after a crash. It never reads its folder, which the outside can change.
type spool struct {
	log, folder string
	key         minisign.PrivateKey
	failed      func(error)
	tick, kill  chan struct{}

	state *os.File
	// sealed is the end of the last segment, and seq that of the last record in pending.
	sealed      cursor
	pending     []byte
	seq         uint64
	last        int // where pending's last line begins
	since       time.Time
	due, ending bool
	err         error
}

func openSpool(log string, options Options, failed func(error)) (s *spool, err error) {
	s = &spool{log: log, folder: options.Spool, key: *options.Key, failed: failed, tick: make(chan struct{}, 1), kill: make(chan struct{}, 1)}
	if err = os.MkdirAll(s.folder, 0o750); err == nil {
		var probe *os.File
		if probe, err = os.CreateTemp(s.folder, ".probe"); err == nil {
			err = errors.Join(probe.Close(), os.Remove(probe.Name()))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("its spool cannot be written: %w: name another folder with --audit-spool", err)
	}
	if s.state, err = os.OpenFile(CursorPath(log), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	err = json.NewDecoder(io.LimitReader(s.state, cursorBytes)).Decode(&s.sealed)
	if _, named := ParseSegment(Segment{s.sealed.Stream, s.sealed.Offset, 0}.Name()); err != nil || !named || s.sealed.Version != 1 {
		s.beginStream()
	}
	return s, nil
}

// beginStream sends the log from its start, which is safe whatever was sent before.
func (s *spool) beginStream() {
	s.sealed = cursor{Version: 1, Stream: time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:12])}
}

func (s *spool) wake(killed bool) {
	if killed {
		wakeUp(s.kill)
	} else {
		wakeUp(s.tick)
	}
}

func wakeUp(wakes chan struct{}) {
	select {
	case wakes <- struct{}{}:
	default:
	}
}

// run spools until ctx ends, and then what is left.
func (s *spool) run(ctx context.Context) {
	defer s.state.Close()
	for {
		found, err := s.copy(ctx)
		switch {
		case err != nil:
			s.note(err)
			if !s.pause(ctx) {
				return
			}
		case !found:
			s.beginStream()
		default:
			return
		}
	}
}

// copy goes on from the last segment. It reports false if the log does not hold that segment's last line.
func (s *spool) copy(ctx context.Context) (found bool, _ error) {
	s.pending, s.seq, found = s.pending[:0], s.sealed.Seq, s.sealed.Hash == ""
	var failure error
	caughtUp := func() bool {
		if len(s.pending) > 0 && (s.due || time.Since(s.since) >= segmentAge) {
			failure = s.seal()
		}
		s.due = s.due && (failure != nil || !found)
		return found && failure == nil && s.pause(ctx)
	}
	for line, err := range linesFrom(s.log, s.sealed.Seq, caughtUp) {
		if err != nil {
			return found, err
		}
		if failure != nil { // what follows may be half a line
			break
		}
		if !found {
			found = hashOf(line.Text) == s.sealed.Hash
			continue
		}
		s.last = len(s.pending)
		if s.last == 0 {
			s.since = time.Now()
		}
		if seq, whole := seqOf(line.Text); whole {
			s.seq = seq
		}
		s.pending = append(append(s.pending, line.Text...), '\n')
		if len(s.pending) >= segmentBytes {
			failure = s.seal()
		}
	}
	if failure == nil && len(s.pending) > 0 {
		failure = s.seal()
	}
	return found, failure
}

// pause reports whether to look at the log again, which it does one last time after ctx ends.
func (s *spool) pause(ctx context.Context) bool {
	if s.ending {
		return false
	}
	select {
	case <-s.tick:
	case <-s.kill:
		s.due = true
	case <-ctx.Done():
		s.ending = true
	}
	return true
}

func (s *spool) note(err error) {
	if s.err == nil {
		s.failed(err)
	}
	s.err, s.due = err, true
}

func (s *spool) seal() error {
	segment := Segment{s.sealed.Stream, s.sealed.Offset, s.sealed.Offset + int64(len(s.pending))}
	if err := publish(s.folder, segment.Name(), segment.Seal(s.key, s.pending)); err != nil {
		return err
	}
	s.sealed.Offset, s.sealed.Seq, s.sealed.Hash = segment.To, s.seq, hashOf(s.pending[s.last:len(s.pending)-1])
	s.pending, s.err = s.pending[:0], nil
	// It is written in place, since a sandbox's mask would not outlast a rename. One
	// that is stale only makes the next writer send some lines again.
	text, _ := json.Marshal(s.sealed)
	_, _ = s.state.WriteAt(fmt.Appendf(nil, "%-*s\n", cursorBytes-1, text), 0)
	return nil
}

// publish makes a file appear whole or not at all.
func publish(folder, name string, content []byte) error {
	draft := filepath.Join(folder, "."+rand.Text())
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, filepath.Join(folder, name)); err != nil {
		return err
	}
	if directory, err := os.Open(folder); err == nil { // a folder that may only be written to cannot be synced
		_, _ = directory.Sync(), directory.Close()
	}
	return nil
}

func hashOf(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
