package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

// listener is the descriptor of seccomp_unotify(2).
type listener int

// notification is struct seccomp_notif: a call, for whose answer a thread waits.
type notification struct {
	id        uint64
	thread    int32
	_         uint32
	number    int32
	_         uint32
	_         uint64
	arguments [6]uint64
}

// answer is how a call ends. The zero answer is success.
type answer struct {
	// toKernel has the kernel carry the call out, as far as the mounts allow.
	toKernel bool
	errno    unix.Errno
	// hasFile says that the call returns a copy of file, opened with fileFlags.
	hasFile         bool
	file, fileFlags int
}

func done(err error) answer {
	errno, known := errors.AsType[unix.Errno](err)
	if err != nil && !known {
		errno = unix.EIO
	}
	return answer{errno: errno}
}

// opened takes the descriptor over.
func opened(fd, flags int, err error) answer {
	if err != nil {
		return done(err)
	}
	return answer{hasFile: true, file: fd, fileFlags: flags & unix.O_CLOEXEC}
}

func listen(program []bpf.Instruction) (listener, error) {
	// With this, a signal cannot have a call made again that the broker has already carried out.
	fd, err := confine.Listen(program, unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.19
		fd, err = confine.Listen(program, 0)
	}
	if errors.Is(err, unix.EBUSY) {
		return -1, errors.New("another program already answers this process's system calls, and Linux allows one: run postern outside that sandbox or container, or grant the path with --write")
	} else if err != nil {
		return -1, err
	}
	// From Linux 6.6, the two sides can take turns on one processor.
	_ = unix.IoctlSetInt(fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return listener(fd), nil
}

func (l listener) ioctl(request uintptr, argument unsafe.Pointer) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(argument))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// receive fails when no process is left to make a call.
func (l listener) receive() (notification, error) {
	for {
		var n notification
		_, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n))
		if !errors.Is(err, unix.ENOENT) { // which says that the caller has gone
			return n, err
		}
		state := []unix.PollFd{{Fd: int32(l)}}
		_, _ = unix.Poll(state, 0)
		if state[0].Revents&unix.POLLHUP != 0 {
			return n, err
		}
	}
}

// isWaiting reports whether the thread's number still stands for the caller.
func (l listener) isWaiting(n notification) bool {
	_, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id))
	return err == nil
}

func (l listener) send(n notification, a answer) {
	response := struct { // seccomp_notif_resp
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: n.id, errno: -int32(a.errno)}
	if a.toKernel {
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	if a.hasFile {
		request := struct { // seccomp_notif_addfd
			id                               uint64
			flags, source, number, fileFlags uint32
		}{id: n.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(a.file), fileFlags: uint32(a.fileFlags)}
		defer unix.Close(a.file)
		fd, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
		if err == nil {
			return
		}
		if errors.Is(err, unix.EINVAL) { // before Linux 5.14, this takes two steps
			request.flags = 0
			fd, err = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
		}
		response.value, response.errno = int64(fd), -int32(done(err).errno)
	}
	_, _ = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // the caller may have been killed
}
