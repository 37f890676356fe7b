package broker

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/git"
)

const maxVetted = 16 << 20

// carryOutVetted plays git's way of changing a file: make NAME.lock, fill it, and rename it to
// NAME. The command never has the real lock, which the host's git might rename into place.
func (r *repository) carryOutVetted(c call, name, newName string) answer {
	file, isLock := strings.CutSuffix(name, git.LockSuffix)
	draft := r.drafts[name]
	switch {
	case isLock && c.operation == open && c.flags&unix.O_CREAT != 0:
		fd, err := r.newDraft(name)
		return opened(fd, c.flags, err)
	case draft == nil:
	case c.operation == setMode: // the file keeps the mode that it has
		return answer{}
	case c.operation == remove:
		delete(r.drafts, name)
		return done(draft.Close())
	case c.operation == rename && newName == file:
		if err := r.commit(draft, file); err != nil {
			return done(err)
		}
		delete(r.drafts, name)
		return done(draft.Close())
	}
	return answer{toKernel: true}
}

// newDraft makes a file with no name, and returns a descriptor for the command.
func (r *repository) newDraft(lock string) (int, error) {
	if r.drafts[lock] != nil || unix.Faccessat(r.writable, lock, unix.F_OK, 0) == nil {
		return -1, unix.EEXIST
	}
	name := lock + "." + rand.Text()
	fd, err := r.open(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return -1, err
	}
	r.drafts[lock] = os.NewFile(uintptr(fd), lock)
	if err := unix.Unlinkat(r.writable, name, 0); err != nil {
		return -1, err
	}
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}

// commit writes a copy, since the command can still write to the draft.
func (r *repository) commit(draft *os.File, name string) error {
	next, err := io.ReadAll(io.NewSectionReader(draft, 0, maxVetted))
	if err != nil {
		return err
	}
	current, mode, err := r.read(name)
	switch {
	case err != nil:
		return err
	case !git.Admits(filepath.Base(name), current, next):
		return unix.EROFS
	case string(current) == string(next):
		return nil
	}
	lock := name + git.LockSuffix
	fd, err := r.open(lock, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), lock)
	_, err = file.Write(next)
	err = errors.Join(err, file.Chmod(mode), file.Close())
	if err == nil {
		err = unix.Renameat(r.writable, lock, r.writable, name)
	}
	if err != nil {
		_ = unix.Unlinkat(r.writable, lock, 0)
	}
	return err
}

func (r *repository) read(name string) ([]byte, os.FileMode, error) {
	fd, err := r.open(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	content, err := io.ReadAll(io.LimitReader(file, maxVetted))
	return content, info.Mode().Perm(), err
}
