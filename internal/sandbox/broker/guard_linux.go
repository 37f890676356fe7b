package broker

import (
	"cmp"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/view"
)

// guard answers a call on a protected path as its mount would. The kernel takes the
// mount away when the host replaces the file, which may be at any moment.
func (b *broker) guard(c call) (a answer, guarded bool) {
	for _, g := range b.guards {
		named := c.path == g.Path || c.target == g.Path
		inside := isBelow(c.path, g.Path) || isBelow(c.target, g.Path)
		switch {
		case g.Missing && c.makesName() && isBelow(g.Path, cmp.Or(c.target, c.path)):
			return done(unix.EXDEV), true // a link or a whole folder would bring the path along
		case named && !g.Missing && (c.operation == rename || c.operation == remove):
			return done(unix.EBUSY), true
		case !named && !inside, g.Kind < view.Seal:
		case g.Kind == view.Seal && c.operation == open && c.changes() && filepath.Base(c.path) == ".git" && c.thread.isGit():
			// git writes a submodule's pointer anew at a forced checkout, and gives up if it cannot.
			fd, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
			return opened(fd, c.flags, err), true
		case c.changes():
			return refuse(c), true
		case g.Kind == view.Mask && inside:
			return done(unix.ENOENT), true
		case g.Kind == view.Mask && !g.Folder:
			fd, err := unix.Open(view.EmptyFile, unix.O_RDONLY|unix.O_CLOEXEC|c.flags&unix.O_DIRECTORY, 0)
			return opened(fd, c.flags, err), true
		}
	}
	return answer{}, false
}

// refuse fails a change. A program that finds its work done already is told that.
func refuse(c call) answer {
	_, err := os.Lstat(c.path)
	switch {
	case c.operation == makeFolder && err == nil:
		return done(unix.EEXIST)
	case (c.operation == remove || c.operation == checkWritable) && err != nil:
		return done(err)
	}
	return done(unix.EROFS)
}

// restore puts back the mounts that the kernel has taken away.
func (b *broker) restore() error {
	for _, g := range b.guards {
		restored, err := view.Restore(g)
		if err != nil {
			return err
		}
		if restored { // if it was a git folder, it is another one now, and stays read-only
			delete(b.repositories, g.Path)
		}
	}
	return nil
}
