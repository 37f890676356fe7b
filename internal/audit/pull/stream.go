package pull

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"postern/internal/audit"
	"postern/internal/audit/verify"
	"postern/internal/plain"
)

// chunkBytes is how much of a stored file is read at once. It holds the longest record that postern writes.
const chunkBytes = 64 << 10

var errConflict = errors.New("it is well signed, but contradicts what was pulled before: the lab's key has signed two histories")

// stream is one log's copy. The sizes of its files are all the state that a
// pull has, so one that is interrupted can simply be run again.
type stream struct {
	folder, id string
	// pieces are in order. There is one, from byte zero, unless segments are missing.
	pieces []*piece
}

// piece is a file that holds a stream's bytes from start up to end.
type piece struct {
	path       string
	start, end int64
	// checked is where the piece ended before this pull.
	checked int64
}

var pieceName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([^.]+)(?:\.after-gap-(\d{1,16}))?\.jsonl$`)
})

func readStreams(folder string) (map[string]*stream, error) {
	entries, err := os.ReadDir(folder)
	streams := map[string]*stream{}
	for _, entry := range entries {
		parts := pieceName().FindStringSubmatch(entry.Name())
		if parts == nil {
			continue
		}
		if _, ours := audit.ParseSegment(audit.Segment{Stream: parts[1]}.Name()); !ours {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		if streams[parts[1]] == nil {
			streams[parts[1]] = &stream{folder: folder, id: parts[1]}
		}
		start, _ := strconv.ParseInt(parts[2], 10, 64) // zero if there is none
		streams[parts[1]].add(start, start+info.Size())
	}
	return streams, err
}

func (s *stream) add(start, end int64) *piece {
	p := &piece{filepath.Join(s.folder, s.id+".jsonl"), start, end, end}
	if start > 0 {
		p.path = filepath.Join(s.folder, fmt.Sprintf("%s.after-gap-%d.jsonl", s.id, start))
	}
	s.pieces = append(s.pieces, p)
	slices.SortFunc(s.pieces, func(a, b *piece) int { return cmp.Compare(a.start, b.start) })
	return p
}

// store keeps lines even after a gap: a lost segment must not hold back the news of a later kill.
func (s *stream) store(from int64, lines []byte) (grew bool, err error) {
	if i := slices.IndexFunc(s.pieces, func(p *piece) bool { return p.start <= from && from <= p.end }); i >= 0 {
		return s.pieces[i].extend(from, lines)
	}
	return s.add(from, from).extend(from, lines)
}

// extend compares what the piece has already, and appends the rest.
func (p *piece) extend(from int64, content []byte) (grew bool, err error) {
	file, err := os.OpenFile(p.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	known := make([]byte, min(int64(len(content)), p.end-from))
	if _, err := file.ReadAt(known, from-p.start); err != nil {
		return false, err
	}
	news, agrees := bytes.CutPrefix(content, known)
	if !agrees {
		return false, errConflict
	}
	n, err := file.Write(news)
	p.end += int64(n)
	return n > 0, err
}

// settle joins the pieces whose gap has been filled, checks and syncs what is new, and reports the gaps that are left.
func (s *stream) settle(report *puller) error {
	for i := 1; i < len(s.pieces); i++ {
		if s.pieces[i].start > s.pieces[i-1].end {
			continue
		}
		switch err := s.pieces[i-1].absorb(s.pieces[i]); {
		case errors.Is(err, errConflict):
			report.problem("%s: %v", s.pieces[i].path, err)
		case err != nil:
			return err
		default:
			s.pieces = slices.Delete(s.pieces, i, i+1)
			i--
		}
	}
	end := int64(0)
	for _, p := range s.pieces {
		if p.start > end {
			report.problem("%s: there is a gap: the segments with bytes %d to %d have not come, and what follows them is in %s", s.id, end, p.start, p.path)
		}
		end = p.end
		if p.end > p.checked {
			if err := p.check(report); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *piece) absorb(next *piece) error {
	file, err := os.Open(next.path)
	if err != nil {
		return err
	}
	defer file.Close()
	chunk := make([]byte, chunkBytes)
	for at := next.start; at < next.end; at += chunkBytes {
		n, err := io.ReadFull(file, chunk[:min(chunkBytes, next.end-at)])
		if err == nil {
			_, err = p.extend(at, chunk[:n])
		}
		if err != nil {
			return err
		}
	}
	if err := flush(p.path, filepath.Dir(p.path)); err != nil {
		return err
	}
	return os.Remove(next.path)
}

// check verifies the new lines from the one before them. A seal proves only that the lab
// sent them, and the lab's own file may have been changed while no postern was running.
func (p *piece) check(report *puller) error {
	if err := flush(p.path, filepath.Dir(p.path)); err != nil {
		return err
	}
	file, err := os.Open(p.path)
	if err != nil {
		return err
	}
	defer file.Close()
	old := make([]byte, min(chunkBytes, p.checked-p.start))
	at := p.checked - p.start - int64(len(old))
	if _, err := file.ReadAt(old, at); err != nil {
		return err
	}
	at += int64(bytes.LastIndexByte(old[:max(0, len(old)-1)], '\n') + 1)
	checker := verify.New(p.path, verify.Options{Keys: report.Keys, Excerpt: true})
	var last audit.Record
	for last = range checker.Read(audit.Scan(io.NewSectionReader(file, at, p.end-p.start-at), p.path)) {
		continue
	}
	switch result, err := checker.Finish(); {
	case err != nil:
		report.problem("%v", err)
	case result.Fault != nil:
		report.problem("%s: the lab's log was altered at record %d before it was sealed: postern audit verify says how", p.path, result.Fault.Seq)
	}
	state := "still open"
	if last.Reason == audit.ReasonLogClosed {
		state = "closed"
	}
	report.Grown = append(report.Grown, plain.Text(fmt.Sprintf("%s: up to record %d, %s", p.path, last.Seq, state)))
	return nil
}

func flush(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
