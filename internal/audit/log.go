package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"aead.dev/minisign"
)

// Log is an open audit log. It is safe for concurrent use.
type Log struct {
	path    string
	options Options
	spool   *spool
	// killed wakes the signer. It is nil if there is none.
	killed chan struct{}
	// stopSigning and stopSpooling return once that work has ended.
	stopSigning, stopSpooling func()

	mu         sync.Mutex
	file       *os.File
	chain      chain
	aggregator aggregator
	signed     uint64 // the last checkpoint's number
	watchers   []func(Record, []byte)
	window     *time.Timer // nil while nothing waits for a window's end
	// err is final: after a write that may be partial, the chain cannot go on.
	err error
}

// Options holds what a long-lived log needs.
type Options struct {
	// MaxSize, unless zero, is the size at which the file is set aside and a new one begun.
	MaxSize int64
	// Keep, unless zero, is how many of the files that were set aside are kept.
	Keep int
	// Unique says that no log has had this name, so its folder, which may hold thousands, is not searched for one.
	Unique bool
	// Observe sees each entry before it is folded. It must not use the log.
	Observe func(Entry)
	// Key, if set, signs checkpoints.
	Key *minisign.PrivateKey
	// Spool, if set, is the folder for sealed segments. It needs a Key.
	Spool string
}

// DefaultFolder is where logs go when the user names no file.
func DefaultFolder() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "postern"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no place for the audit log: %w: name a file with --audit", err)
	}
	return filepath.Join(home, ".local", "state", "postern"), nil
}

// Open creates a log, or continues one that no other process is writing.
func Open(path string, options Options) (*Log, error) {
	l := &Log{path: path, options: options, aggregator: newAggregator(), stopSigning: func() {}, stopSpooling: func() {}}
	err := l.open(path)
	if err == nil && options.Key != nil {
		err = l.startSigning()
	}
	if err != nil {
		_ = l.file.Close()
		return nil, fmt.Errorf("cannot use %s as the audit log: %w", path, err)
	}
	return l, nil
}

func (l *Log) startSigning() (err error) {
	if l.options.Spool != "" {
		if info, err := l.file.Stat(); err != nil || !info.Mode().IsRegular() {
			return errors.New("--audit-spool copies from the log, so that must be a file")
		}
		l.spool, err = openSpool(l.path, l.options, func(err error) {
			_ = l.Write(Entry{Decision: Decision{Kind: Policy, Reason: ReasonSpoolFailed}, Detail: err.Error()}) // Close has both errors
		})
		if err != nil {
			return err
		}
	}
	// Only the chain is at stake if this fails, and the first Write reports that.
	l.checkpoint(ReasonLogOpened)
	l.killed = make(chan struct{}, 1)
	l.stopSigning = background(l.keepSigning)
	if l.spool != nil {
		l.stopSpooling = background(l.spool.run)
	}
	return nil
}

func background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { work(ctx) })
	return func() {
		cancel()
		working.Wait()
	}
}

func (l *Log) open(path string) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("%w: name another file with --audit", err)
	}
	if l.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return fmt.Errorf("%w: name another file with --audit", errors.Unwrap(err))
	}
	l.chain.out = l.file
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	// A link such as /dev/stdout is not the log's to rename.
	if link, err := os.Lstat(path); err != nil || !link.Mode().IsRegular() {
		l.options.MaxSize = 0
	}
	if !info.Mode().IsRegular() {
		return nil
	}
	if err := syscall.Flock(int(l.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("another postern is writing to it (%w): give each its own file", err)
	}
	if info, err = l.file.Stat(); err != nil {
		return err
	}
	l.chain.size = info.Size()
	if info.Size() > 0 {
		return l.chain.resume(path)
	}
	if l.options.Unique && l.chain.seq == 0 {
		return nil
	}
	if earlier := rotated(path); len(earlier) > 0 {
		return l.chain.resume(earlier[len(earlier)-1])
	}
	return nil
}

// Write records an entry. Unless it repeats others or is part of a flood, it is
// in the file when Write returns.
func (l *Log) Write(entry Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		if entry.Verdict == "kill" && !entry.DryRun { // an operator must hear of it all the same
			l.tell(l.chain.next(entry))
		}
		return l.err
	}
	if l.options.Observe != nil {
		l.options.Observe(entry)
	}
	if entry.Exit != nil { // what it ends must be whole before it
		l.flush()
	}
	if !l.aggregator.fold(entry) {
		l.append(entry)
	}
	if entry.Verdict == "kill" && !entry.DryRun {
		wakeUp(l.killed)
	}
	if l.window == nil {
		l.window = time.AfterFunc(foldWindow, l.endWindow)
	}
	return l.err
}

func (l *Log) append(entry Entry) {
	if l.err != nil {
		return
	}
	record, line := l.chain.next(entry)
	l.put(line)
	l.tell(record, line)
	if l.err != nil {
		l.tellFailure(entry.Session)
	}
}

func (l *Log) put(line []byte) {
	if l.options.MaxSize > 0 && l.chain.size >= l.options.MaxSize {
		l.err = l.rotate()
	}
	if l.err == nil {
		l.err = l.chain.append(line)
	}
}

func (l *Log) tellFailure(session string) {
	l.tell(l.chain.next(Entry{Decision: Decision{Session: session, Kind: Policy, Reason: ReasonLogFailed}, Detail: l.err.Error()}))
}

// ReasonLogFailed is in the record that only watchers get, when the file takes no more.
const ReasonLogFailed = "log_failed"

// Watch has each record from now on passed to a function, with its line, once that is
// written or has failed to be. The function must not block, keep the line or use the log.
func (l *Log) Watch(watcher func(Record, []byte)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers = append(l.watchers, watcher)
}

func (l *Log) tell(record Record, line []byte) {
	for _, watcher := range l.watchers {
		watcher(record, line)
	}
}

func (l *Log) flush() {
	for _, total := range l.aggregator.release() {
		l.append(*total)
	}
}

func (l *Log) endWindow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
	if len(l.aggregator.spent) > 0 && l.err == nil {
		l.window.Reset(foldWindow)
	} else {
		l.window = nil
	}
}

// Err is what has stopped the log, or nil.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Head is the last record's number, and the hash of the last line.
func (l *Log) Head() (seq uint64, hash string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.chain.seq, l.chain.head()
}

// Close writes what was only counted, signs and spools the end, and returns the first
// error that the log met. If only the spool failed, that is an [ErrSpool].
func (l *Log) Close() error {
	l.stopSigning()
	l.mu.Lock()
	if l.window != nil {
		l.window.Stop()
	}
	l.flush()
	if l.options.Key != nil {
		l.checkpoint(ReasonLogClosed)
	}
	err := l.err
	l.err = os.ErrClosed
	l.mu.Unlock()
	l.stopSpooling() // while the file's lock still keeps the next writer out
	err = errors.Join(err, l.file.Close())
	if err == nil && l.spool != nil && l.spool.err != nil {
		return fmt.Errorf("%w: %w: repair that, and the next postern with this --audit file sends the rest", ErrSpool, l.spool.err)
	}
	return err
}
