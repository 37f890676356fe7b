package view

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// staging is where the new root is put together. It exists on every system, and
// nothing is ever shared from it.
const staging = "/sys"

const (
	noSuidOrDevices = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly        = noSuidOrDevices | unix.MOUNT_ATTR_RDONLY
)

// A bounded folder has a bounded number of files too, since even an empty one takes memory.
const (
	spareFiles   = 1024
	bytesPerFile = 16 << 10
)

// Root is a built view that the process has not entered yet.
type Root struct{ fd int }

// Build makes the mounts. The caller must have a mount namespace of its own.
func Build(mounts []Mount) (Root, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return Root{}, fmt.Errorf("make mounts private: %w", err)
	}
	fd, err := newFilesystem("tmpfs", noSuidOrDevices, "mode", "755")
	if err == nil {
		err = unix.MoveMount(fd, "", unix.AT_FDCWD, staging, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return Root{}, fmt.Errorf("make the root: %w", err)
	}
	b := builder{Root: Root{fd}}
	defer b.leave()
	for _, m := range mounts {
		if err := b.mount(m); err != nil {
			return Root{}, fmt.Errorf("mount %s: %w", m.Path, err)
		}
	}
	return b.Root, nil
}

// Enter makes the view the root of every process in the mount namespace, and lets go of the host's.
// No child may be starting: it could hold a file of the root open for writing.
func (r Root) Enter() error {
	defer unix.Close(r.fd)
	if err := unix.MountSetattr(r.fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly}); err != nil {
		return err
	}
	if err := unix.Fchdir(r.fd); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

// tree makes the detached mount that m stands for.
func (m Mount) tree() (int, error) {
	switch m.Kind {
	case ReadOnly, Writable, Device:
		source, err := open(unix.AT_FDCWD, m.Source, 0)
		if err != nil {
			return -1, err
		}
		defer unix.Close(source)
		// A device can be written through a read-only mount, but not given away or opened to others.
		return clone(source, map[Kind]uint64{ReadOnly: readOnly, Writable: noSuidOrDevices, Device: readOnly &^ unix.MOUNT_ATTR_NODEV}[m.Kind])
	case Scratch:
		mode := uint64(m.Mode.Perm())
		if m.Mode&fs.ModeSticky != 0 {
			mode |= unix.S_ISVTX
		}
		attributes, options := noSuidOrDevices, []string{"mode", strconv.FormatUint(mode, 8)}
		if m.Size > 0 {
			attributes |= unix.MOUNT_ATTR_NOEXEC
			options = append(options, "size", strconv.FormatInt(m.Size, 10), "nr_inodes", strconv.FormatInt(spareFiles+m.Size/bytesPerFile, 10))
		}
		return newFilesystem("tmpfs", attributes, options...)
	case Proc:
		return newFilesystem("proc", noSuidOrDevices|unix.MOUNT_ATTR_NOEXEC)
	case Sys:
		return newFilesystem("sysfs", readOnly|unix.MOUNT_ATTR_NOEXEC)
	default:
		return newFilesystem("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode", "666", "mode", "600")
	}
}

// builder keeps the folder of the latest mount open, since most mounts follow a sibling.
type builder struct {
	Root
	folder string
	parent int
}

func (b *builder) mount(m Mount) (err error) {
	if m.Kind >= NoRename {
		b.leave()
		return b.protect(m)
	}
	tree := -1
	if m.Kind != Link && m.Kind != File {
		tree, err = m.tree()
		if err != nil && m.Optional {
			return nil
		} else if err != nil {
			return err
		}
		defer unix.Close(tree)
	}
	if err := b.enter(filepath.Dir(m.Path)); err != nil {
		return err
	}
	switch name := filepath.Base(m.Path); m.Kind {
	case File:
		return create(b.parent, name, m.Source)
	case Link:
		if err := unix.Symlinkat(m.Source, b.parent, name); !errors.Is(err, unix.EEXIST) { // it may lie in a shared folder
			return err
		}
		return nil
	default:
		return attachAt(tree, b.parent, name)
	}
}

func (b *builder) enter(folder string) (err error) {
	if folder != b.folder {
		b.leave()
		b.parent, err = b.ensure(folder)
		if err == nil {
			b.folder = folder
		}
	}
	return err
}

func (b *builder) leave() {
	if b.folder != "" {
		b.folder, _ = "", unix.Close(b.parent)
	}
}

// protect works on what the view holds, never on the host's paths, so it cannot show anything new.
func (r Root) protect(m Mount) error {
	target, err := open(r.fd, m.Path, unix.RESOLVE_IN_ROOT)
	if errors.Is(err, unix.ENOENT) { // something private is mounted over it
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(target)
	var tree int
	switch {
	case m.Kind == NoRename:
		tree, err = clone(target, noSuidOrDevices)
	case m.Kind == Seal, m.Kind == Repository:
		tree, err = clone(target, readOnly)
	case isFolder(target):
		tree, err = newFilesystem("tmpfs", readOnly, "mode", "555")
	default:
		var shown int
		if shown, err = open(r.fd, cmp.Or(m.Source, EmptyFile), unix.RESOLVE_IN_ROOT); err == nil {
			defer unix.Close(shown)
			tree, err = clone(shown, readOnly)
		}
	}
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return attach(tree, target)
}

// ensure opens a folder, and makes it if need be.
func (r Root) ensure(folder string) (int, error) {
	fd, err := open(r.fd, folder, unix.RESOLVE_IN_ROOT)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	parent, err := r.ensure(filepath.Dir(folder))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := unix.Mkdirat(parent, filepath.Base(folder), 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return open(r.fd, folder, unix.RESOLVE_IN_ROOT)
}
