package broker

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/git"
)

// repository is a git folder that the command sees read-only.
type repository struct {
	path string
	// writable is the same folder by a mount that is attached nowhere. No descriptor
	// of a folder in it may ever reach the command.
	writable int
	// roles holds git folders by their whole paths.
	roles map[string]git.Role
	// drafts holds what the command takes for the locks of vetted files.
	drafts map[string]*os.File
}

// open follows no link, and enters no mount: that would be something sealed or hidden.
func (r *repository) open(name string, flags int, mode uint32) (int, error) {
	return unix.Openat2(r.writable, name, &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// place is a name in the innermost git folder that holds it, which may be a submodule's or a worktree's.
type place struct {
	role git.Role
	name string
	// opening is the role of a git folder made at this very path, if one may be.
	opening git.Role
}

func (p place) access() git.Access { return p.role.AccessTo(p.name) }

func (r *repository) place(name string) place {
	top, p := "", place{role: r.roles[r.path], name: name}
	for p.role != git.NewModule {
		group, rest, found := strings.Cut(p.name, "/")
		if !found || group != "modules" && group != "worktrees" {
			break
		}
		top += group
		// A submodule's name may have slashes. The first folder with a config is its own.
		for found = false; !found; {
			if rest == "" && group == "modules" {
				return place{opening: git.NewModule}
			}
			step, below, _ := strings.Cut(rest, "/")
			top, rest = top+"/"+step, below
			found = group == "worktrees" || r.roles[r.path+"/"+top] == git.NewModule || r.has(top+"/config")
		}
		top, p = top+"/", place{role: r.roles[r.path+"/"+top], name: rest}
		if group == "worktrees" && rest == "" {
			p.opening = git.NewWorktree
		}
	}
	return p
}

func (r *repository) has(name string) bool {
	return unix.Faccessat(r.writable, name, unix.F_OK, 0) == nil
}

// carryOut makes a change that the list allows, and refuses the rest.
func (r *repository) carryOut(c call) answer {
	name := strings.TrimPrefix(c.path, r.path+"/")
	newName, inside := strings.CutPrefix(c.target, r.path+"/")
	switch p := r.place(name); {
	case c.operation == makeFolder && p.opening != git.Foreign:
		err := r.change(c, name)
		if err == nil {
			r.roles[c.path] = p.opening
		}
		return done(err)
	case p.access() == git.Vetted:
		return r.carryOutVetted(c, p, name, newName)
	case p.access() == git.Refused:
		return refuse(c)
	case c.target != "" && !inside:
		return done(unix.EXDEV)
	case c.target != "" && r.place(newName).access() != git.Free:
		return done(unix.EROFS)
	case c.operation == open:
		fd, err := r.openFile(c, name)
		return opened(fd, c.flags, err)
	case c.target != "":
		return done(r.move(c, name, newName))
	}
	err := r.change(c, name)
	if err == nil && c.operation == remove {
		delete(r.roles, c.path)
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
