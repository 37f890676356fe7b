package learn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"unicode/utf8"
)

// maxExisting is more than a policy may hold.
const maxExisting = 16 << 20

// File is where a run's policy will go. It is only ever added to.
type File struct {
	file    *os.File
	before  []byte
	created bool
}

// Reserve makes sure that a file can be added to later. A new one exists from
// now on, so that the sandbox can seal it.
func Reserve(path string) (*File, error) {
	f := new(File)
	if err := f.open(path); err != nil {
		f.Close()
		return nil, fmt.Errorf("cannot write the learned policy to %s: %w", path, err)
	}
	return f, nil
}

func (f *File) open(path string) error {
	info, err := os.Lstat(path)
	flags := os.O_RDWR | os.O_APPEND | syscall.O_NOFOLLOW
	if err != nil {
		flags |= os.O_CREATE | os.O_EXCL
	} else if !info.Mode().IsRegular() {
		return errors.New("it is a folder, a link or a device: name a plain file")
	}
	if f.file, err = os.OpenFile(path, flags, 0o644); err != nil {
		return fmt.Errorf("%w: name a file in a folder that you can write to", errors.Unwrap(err))
	}
	if errors.Is(syscall.Flock(int(f.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		return errors.New("another postern is writing to it: name another file")
	}
	f.created = info == nil
	f.before, err = f.content()
	if err == nil && !utf8.Valid(f.before) {
		return errors.New("it is not UTF-8 text, so nothing can be added: save it as UTF-8, or name another file")
	}
	return err
}

func (f *File) content() ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(f.file, 0, maxExisting))
}

// Is reports whether a path leads to the file.
func (f *File) Is(path string) bool {
	held, err := f.file.Stat()
	named, missing := os.Stat(path)
	return err == nil && missing == nil && os.SameFile(held, named)
}

// Add writes text after what the file held, and returns where it went. A file
// that changed meanwhile may have lost its seal, so the text then gets a new one beside it.
func (f *File) Add(text []byte) (path string, err error) {
	f.created, path = false, f.file.Name()
	if now, err := f.content(); err != nil || !bytes.Equal(now, f.before) || !f.Is(path) {
		other, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new-")
		if err != nil {
			return "", err
		}
		_, err = other.Write(text)
		return other.Name(), errors.Join(err, other.Close())
	}
	if len(f.before) > 0 && len(text) > 0 {
		text = append([]byte("\n"), text...)
	}
	if _, err := f.file.Write(text); err != nil {
		return "", errors.Join(err, f.file.Truncate(int64(len(f.before))))
	}
	return path, f.file.Sync()
}

// Close removes a new file that Add was never called for.
func (f *File) Close() {
	if f.created && f.Is(f.file.Name()) {
		_ = os.Remove(f.file.Name())
	}
	_ = f.file.Close()
}
