package view

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// open follows no link: each path was resolved when the view was planned, and a
// link that has appeared since is someone's attempt to redirect a mount.
func open(folder int, path string, resolve uint64) (int, error) {
	return unix.Openat2(folder, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_SYMLINKS,
	})
}

func create(parent int, name, content string) error {
	fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	if content != "" {
		_, err = file.WriteString(content)
	}
	return errors.Join(err, file.Close())
}

func isFolder(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// clone copies the mounts at and below fd, and restricts them all.
func clone(fd int, attributes uint64) (int, error) {
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, err
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return -1, errors.Join(err, unix.Close(tree))
	}
	return tree, nil
}

// newFilesystem takes options as pairs of a name and a value.
func newFilesystem(kind string, attributes int, options ...string) (int, error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	for i := 0; i < len(options); i += 2 {
		if err := unix.FsconfigSetString(config, options[i], options[i+1]); err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
}

func attach(tree, target int) error {
	return unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// attachAt makes the mount point if need be. Like open, it follows no link.
func attachAt(tree, parent int, name string) error {
	var unmade error
	if isFolder(tree) {
		unmade = unix.Mkdirat(parent, name, 0o755)
	} else {
		unmade = unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
	}
	err := unix.MoveMount(tree, "", parent, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
	if errors.Is(err, unix.ENOENT) && unmade != nil {
		return unmade
	}
	return err
}
