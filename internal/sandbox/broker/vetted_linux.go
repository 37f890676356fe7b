package broker

import (
	"errors"
	"io"
	"os"

	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/git"
)

const maxVetted = 16 << 20

// carryOutVetted plays git's way of changing a file: make NAME.lock, fill it, and rename it to
// NAME. The command never has the real lock, which the host's git might rename into place.
func (r *repository) carryOutVetted(c call, p place, name, newName string) answer {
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
		if err := r.commit(draft, file, strings.TrimSuffix(p.name, git.LockSuffix)); err != nil {
			return done(err)
		}
		delete(r.drafts, name)
		return done(draft.Close())
	}
	return refuse(c)
}

// newDraft makes a file with no name, and returns a descriptor for the command.
func (r *repository) newDraft(lock string) (int, error) {
	if r.drafts[lock] != nil || r.has(lock) {
		return -1, unix.EEXIST
	}
	fd, err := unix.Open("/dev/shm", unix.O_RDWR|unix.O_TMPFILE|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return -1, err
	}
	r.drafts[lock] = os.NewFile(uintptr(fd), lock)
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}

// commit writes a copy, since the command can still write to the draft.
func (r *repository) commit(draft *os.File, name, nameInFolder string) error {
	next, err := io.ReadAll(io.NewSectionReader(draft, 0, maxVetted))
	if err != nil || len(next) == maxVetted {
		return unix.EFBIG
	}
	lock := name + git.LockSuffix
	fd, err := r.open(lock, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), lock)
	current, mode, err := r.read(name)
	if err == nil && !git.Admits(nameInFolder, string(current), string(next)) {
		err = unix.EROFS
	}
	if err == nil {
		_, err = file.Write(next)
	}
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
