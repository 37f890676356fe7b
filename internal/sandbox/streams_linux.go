package sandbox

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// checkStreams refuses a standard stream that is also a way out: a folder leads
// to the host's files, and most sockets can be pointed somewhere else.
func checkStreams() error {
	for fd, name := range []string{"input", "output", "error"} {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case kind == unix.S_IFDIR:
			return fmt.Errorf("standard %s is a folder, which would let the command out of the sandbox: grant it with --read", name)
		case kind == unix.S_IFSOCK && !isPipeLike(fd):
			return fmt.Errorf("standard %s is a socket that the command could send anywhere with: put a pipe in between, as with cat", name)
		}
	}
	return nil
}

func isPipeLike(fd int) bool {
	peer, _ := unix.Getpeername(fd)
	_, local := peer.(*unix.SockaddrUnix)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return local && kind != unix.SOCK_DGRAM
}

// namedPipes finds the inherited pipes that the command line names, as a shell's <(...) does.
func namedPipes(args []string) []int {
	pattern := regexp.MustCompile(`(?:/dev|/proc/self)/fd/(\d{1,3})\b`)
	var pipes []int
	for _, arg := range args {
		for _, match := range pattern.FindAllStringSubmatch(arg, -1) {
			fd, _ := strconv.Atoi(match[1])
			var stat unix.Stat_t
			// postern's own descriptors all close on exec.
			flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
			if fd > 2 && err == nil && flags == 0 && unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO && !slices.Contains(pipes, fd) {
				pipes = append(pipes, fd)
			}
		}
	}
	return pipes
}

// releaseStreams lets go of streams that are now the command's, so that the far
// end of a pipe notices when the command closes it.
func releaseStreams(fds ...int) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(null)
	for _, fd := range fds {
		_ = unix.Dup3(null, fd, 0)
	}
}
