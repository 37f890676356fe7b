package broker

import (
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
		case named && (c.operation == rename || c.operation == remove):
			return done(unix.EBUSY), true
		case !named && !inside, g.Kind < view.Seal:
		case c.operation == makeFolder && unix.Access(c.path, unix.F_OK) == nil:
			return done(unix.EEXIST), true
		case c.changes():
			return done(unix.EROFS), true
		case g.Kind == view.Mask && inside:
			return done(unix.ENOENT), true
		case g.Kind == view.Mask && !g.Folder:
			fd, err := unix.Open(view.EmptyFile, unix.O_RDONLY|unix.O_CLOEXEC|c.flags&unix.O_DIRECTORY, 0)
			return opened(fd, c.flags, err), true
		}
	}
	return answer{}, false
}

// restore puts back the mounts that the kernel has taken away.
func (b *broker) restore() error {
	for _, g := range b.guards {
		restored, err := view.Restore(g)
		if err != nil {
			return err
		}
		if r := b.repositories[g.Path]; restored && r != nil { // it is another folder now, and stays read-only
			r.close()
			delete(b.repositories, g.Path)
		}
	}
	return nil
}
