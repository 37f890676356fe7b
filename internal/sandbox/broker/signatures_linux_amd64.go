package broker

import "golang.org/x/sys/unix"

// olderSignatures holds the calls that take no folder, which later architectures lack.
func olderSignatures() map[int32]signature {
	return map[int32]signature{
		unix.SYS_OPEN:    {open, []argument{path, flags, mode}, 0},
		unix.SYS_CREAT:   {open, []argument{path, mode}, unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC},
		unix.SYS_MKDIR:   {makeFolder, []argument{path, mode}, 0},
		unix.SYS_UNLINK:  {remove, []argument{path}, 0},
		unix.SYS_RMDIR:   {remove, []argument{path}, unix.AT_REMOVEDIR},
		unix.SYS_RENAME:  {rename, []argument{path, target}, 0},
		unix.SYS_LINK:    {link, []argument{path, target}, 0},
		unix.SYS_CHMOD:   {setMode, []argument{path, mode}, 0},
		unix.SYS_ACCESS:  {checkWritable, []argument{path, mode}, 0},
		unix.SYS_SYMLINK: {other, []argument{unused, path}, unix.AT_SYMLINK_NOFOLLOW},
		unix.SYS_MKNOD:   {other, []argument{path}, unix.AT_SYMLINK_NOFOLLOW},
	}
}
