package broker

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/git"
	"postern/internal/sandbox/view"
)

// repository is a git folder that the command sees read-only.
type repository struct {
	path string
	// writable is the same folder by a mount that is attached nowhere. No descriptor
	// of a folder in it may ever reach the command.
	writable int
	// added holds the records of the worktrees that the command has made.
	added map[string]bool
	// drafts holds what the command takes for the locks of vetted files.
	drafts map[string]*os.File
}

// openRepository returns nil for a folder that would be read-only in any case.
func openRepository(path string) (*repository, error) {
	fd, err := view.Unsealed(path)
	if fd < 0 {
		return nil, err
	}
	return &repository{path: path, writable: fd, added: map[string]bool{}, drafts: map[string]*os.File{}}, nil
}

func (r *repository) close() {
	unix.Close(r.writable)
	for _, draft := range r.drafts {
		_ = draft.Close()
	}
}

// open follows no link, and enters no mount: that would be something sealed or hidden.
func (r *repository) open(name string, flags int, mode uint32) (int, error) {
	return unix.Openat2(r.writable, name, &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// access finds the git folder that a name lies in, which may be a submodule's or a worktree's.
func (r *repository) access(name string) git.Access {
	top, rest := "", name
	for strings.HasPrefix(rest, "modules/") {
		// A submodule's name may have slashes. The first folder with a config is its own.
		for found := false; !found; found = unix.Faccessat(r.writable, top+"config", unix.F_OK, 0) == nil {
			step, below, more := strings.Cut(rest, "/")
			if !more {
				return git.Refused
			}
			top, rest = top+step+"/", below
		}
	}
	if inside, found := strings.CutPrefix(rest, "worktrees/"); found {
		worktree, below, _ := strings.Cut(inside, "/")
		if r.added[top+"worktrees/"+worktree] {
			return git.AccessToNewWorktree(below)
		}
		rest = below
	}
	return git.AccessTo(rest)
}

// isWorktree reports whether a name is that of a worktree's records.
func (r *repository) isWorktree(name string) bool {
	parent := filepath.Dir(name)
	return filepath.Base(parent) == "worktrees" && r.access(parent) == git.Free && r.access(name) == git.Refused
}

// carryOut makes a change that the list allows. The mount refuses the rest.
func (r *repository) carryOut(c call) answer {
	name := strings.TrimPrefix(c.path, r.path+"/")
	newName, inside := strings.CutPrefix(c.target, r.path+"/")
	switch access := r.access(name); {
	case access == git.Vetted:
		return r.carryOutVetted(c, name, newName)
	case c.operation == makeFolder && r.isWorktree(name):
		err := r.change(c, name)
		if err == nil {
			r.added[name] = true
		}
		return done(err)
	case access == git.Refused, c.target != "" && (!inside || r.access(newName) != git.Free):
		return answer{toKernel: true}
	case c.operation == open:
		fd, err := r.openFile(c, name)
		return opened(fd, c.flags, err)
	case c.target != "":
		return done(r.move(c, name, newName))
	}
	err := r.change(c, name)
	if err == nil && c.operation == remove {
		delete(r.added, name)
	}
	return done(err)
}

// openFile cannot open a folder, since each call that comes here would write or create.
func (r *repository) openFile(c call, name string) (int, error) {
	const passed = writeFlags | unix.O_EXCL | unix.O_APPEND | unix.O_SYNC
	if c.flags&(unix.O_DIRECTORY|unix.O_PATH) != 0 {
		return -1, unix.EROFS
	}
	if c.flags&unix.O_CREAT == 0 {
		c.mode = 0
	} else if err := c.thread.lendUmask(); err != nil {
		return -1, err
	}
	return r.open(name, c.flags&passed|unix.O_NONBLOCK, c.mode&0o777)
}

func (r *repository) change(c call, name string) error {
	if c.operation == makeFolder || c.operation == remove {
		return r.inParent(name, func(parent int, base string) error {
			if c.operation == remove {
				return unix.Unlinkat(parent, base, c.flags)
			}
			if err := c.thread.lendUmask(); err != nil {
				return err
			}
			return unix.Mkdirat(parent, base, c.mode&0o777)
		})
	}
	fd, err := r.open(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	switch c.operation {
	case setMode:
		return unix.Chmod(ownPath(fd), c.mode&^unix.S_ISUID)
	case setTimes:
		return unix.UtimesNanoAt(unix.AT_FDCWD, ownPath(fd), c.times, 0)
	case checkWritable:
		return unix.Access(ownPath(fd), c.mode)
	default:
		return unix.EROFS
	}
}

// move renames or links a file. A folder would take names along that were not
// judged in their new place. Told EXDEV, mv copies them one by one.
func (r *repository) move(c call, name, newName string) error {
	return r.inParent(name, func(parent int, base string) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(parent, base, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			return cmp.Or(err, error(unix.EXDEV))
		}
		return r.inParent(newName, func(newParent int, newBase string) error {
			switch {
			case c.operation == link:
				return unix.Linkat(parent, base, newParent, newBase, 0)
			case c.flags&^unix.RENAME_NOREPLACE != 0:
				return unix.EINVAL
			}
			return unix.Renameat2(parent, base, newParent, newBase, uint(c.flags))
		})
	})
}

func (r *repository) inParent(name string, do func(parent int, base string) error) error {
	parent, err := r.open(filepath.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return do(parent, filepath.Base(name))
}
