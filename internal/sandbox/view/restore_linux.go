package view

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Restore makes a guard's mount again if it has gone. The caller must have entered the view.
func Restore(guard Mount) (restored bool, err error) {
	var stat unix.Statx_t
	err = unix.Statx(unix.AT_FDCWD, guard.Path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, &stat)
	if err != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 { // what cannot be reached needs no cover
		return false, nil
	}
	root, err := open(unix.AT_FDCWD, "/", 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(root)
	err = Root{root}.protect(guard)
	if errors.Is(err, unix.ENOENT) { // it was replaced once more
		return Restore(guard)
	}
	return err == nil, err
}

// Unsealed returns a writable mount of a Repository that is attached nowhere, or -1
// if the host has it read-only. The caller must have entered the view.
func Unsealed(path string) (int, error) {
	folder, err := open(unix.AT_FDCWD, path, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(folder)
	tree, err := clone(folder, noSuidOrDevices)
	if err != nil {
		return -1, err
	}
	err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
	if errors.Is(err, unix.EPERM) {
		return -1, unix.Close(tree)
	} else if err != nil {
		return -1, errors.Join(err, unix.Close(tree))
	}
	return tree, nil
}
