// Package pull takes sealed segments from a lab's spool into logs outside. It must
// never trust the spool's names, links or sizes, and never change a byte that it has stored.
package pull

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"aead.dev/minisign"

	"postern/internal/audit"
	"postern/internal/plain"
)

const (
	// maxEntries bounds how much of a spool one pull looks at.
	maxEntries = 500_000
	// maxProblems bounds the problems that are put into words.
	maxProblems = 50
)

// Job is one pull.
type Job struct {
	Spool, Into string
	Keys        []minisign.PublicKey
	// Remove deletes each segment from the spool once its lines are safely stored.
	Remove bool
}

// Result is what a pull did. Its texts are safe to show.
type Result struct {
	// New counts the segments that brought lines, and Known those that were there already.
	New, Known int
	// Grown holds the logs that got lines.
	Grown []string
	// Problems holds the first of the ProblemCount.
	Problems     []string
	ProblemCount int
}

type puller struct {
	Job
	Result
}

// Do pulls. What is wrong with the spool is in the result; an error means that the pull could not go on.
func (j Job) Do() (Result, error) {
	p := &puller{Job: j}
	spool, err := os.OpenFile(j.Spool, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return p.Result, fmt.Errorf("cannot read the spool: %w", err)
	}
	defer spool.Close()
	lock, err := p.claim(spool)
	if err != nil {
		return p.Result, err
	}
	defer lock.Close()
	segments, err := p.list(spool)
	if err != nil {
		return p.Result, fmt.Errorf("cannot read the spool: %w", err)
	}
	streams, err := readStreams(j.Into)
	if err != nil {
		return p.Result, err
	}
	for id := range segments {
		if streams[id] == nil {
			streams[id] = &stream{folder: j.Into, id: id}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(streams)) {
		if err := p.pull(streams[id], segments[id]); err != nil {
			return p.Result, err
		}
	}
	return p.Result, nil
}

// claim makes the destination, and keeps a second pull out of it.
func (p *puller) claim(spool *os.File) (*os.File, error) {
	if err := os.MkdirAll(p.Into, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(p.Into)
	if err != nil {
		return nil, err
	}
	ours, _ := folder.Stat()
	theirs, _ := spool.Stat()
	if os.SameFile(ours, theirs) {
		err = errors.New("the destination is the spool, which the lab can change: name a folder outside it")
	} else if err = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		err = fmt.Errorf("another pull is writing to %s (%w): wait for it", p.Into, err)
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// list gives each stream's segments, in order.
func (p *puller) list(spool *os.File) (map[string][]audit.Segment, error) {
	var names []string
	for {
		batch, err := spool.Readdirnames(4096)
		names = append(names, batch...)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(names) > maxEntries {
			p.problem("%s has more than %d entries, and the rest were not looked at: pull with --remove", p.Spool, maxEntries)
			break
		}
	}
	slices.Sort(names)
	segments := map[string][]audit.Segment{}
	for _, name := range names {
		switch s, ok := audit.ParseSegment(name); {
		case ok:
			segments[s.Stream] = append(segments[s.Stream], s)
		case !strings.HasPrefix(name, ".") && name != "lost+found": // a draft's name begins with a dot
			p.problem("%s: it is not named as a segment is", filepath.Join(p.Spool, name))
		}
	}
	return segments, nil
}

func (p *puller) pull(s *stream, segments []audit.Segment) error {
	var stored []string
	for _, segment := range segments {
		path := filepath.Join(p.Spool, segment.Name())
		lines, err := p.unseal(path, segment)
		if err != nil {
			p.problem("%s: %v", path, err)
			continue
		}
		switch grew, err := s.store(segment.From, lines); {
		case errors.Is(err, errConflict):
			p.problem("%s: %v", path, err)
			continue
		case err != nil:
			return err
		case grew:
			p.New++
		default:
			p.Known++
		}
		stored = append(stored, path)
	}
	if err := s.settle(p); err != nil || !p.Remove {
		return err
	}
	for _, path := range stored {
		if err := os.Remove(path); err != nil {
			return fmt.Errorf("--remove: %w", err)
		}
	}
	return nil
}

// unseal reads a file once, so that the bytes that are stored are the bytes that were checked.
func (p *puller) unseal(path string, segment audit.Segment) ([]byte, error) {
	notPlain := errors.New("it is not a plain file")
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() { // to open a device can be harm enough
		return nil, notPlain
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	switch info, err := file.Stat(); {
	case err != nil || !info.Mode().IsRegular():
		return nil, notPlain
	case info.Size() > audit.MaxSegment:
		return nil, errors.New("it is larger than any segment")
	}
	content, err := io.ReadAll(io.LimitReader(file, audit.MaxSegment))
	if err != nil {
		return nil, err
	}
	return segment.Unseal(content, p.Keys)
}

func (p *puller) problem(format string, args ...any) {
	p.ProblemCount++
	if p.ProblemCount <= maxProblems {
		p.Problems = append(p.Problems, plain.Text(fmt.Sprintf(format, args...)))
	}
}
