package broker

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const maxSaved = 64 << 20

// save plays the rename of a draft onto a file that is granted alone, by writing a copy in place. The
// draft must be one that the command could remove, which nothing of the broker's own, or hidden, is.
func save(draft, target string) error {
	folder, err := unix.Openat2(unix.AT_FDCWD, filepath.Dir(draft), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	fd, err := unix.Openat2(folder, filepath.Base(draft), &unix.OpenHow{
		Flags: unix.O_RDWR | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return unix.EBUSY // as the kernel would say
	}
	source := os.NewFile(uintptr(fd), draft)
	defer source.Close()
	var where unix.Statfs_t
	if info, err := source.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxSaved || unix.Fstatfs(fd, &where) != nil || where.Type == unix.PROC_SUPER_MAGIC {
		return unix.EBUSY
	}
	content, err := io.ReadAll(io.LimitReader(source, maxSaved))
	if err != nil {
		return unix.EIO
	}
	file, err := os.OpenFile(target, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return errors.Unwrap(err)
	}
	_, err = file.Write(content) // the old end is cut off only once the new content has found room
	if err == nil {
		err = file.Truncate(int64(len(content)))
	}
	if errors.Join(err, file.Close()) != nil {
		return unix.ENOSPC
	}
	return unix.Unlinkat(folder, filepath.Base(draft), 0)
}
