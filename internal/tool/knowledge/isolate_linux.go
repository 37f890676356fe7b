package knowledge

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox"
)

// isolation gives the serving process an empty network, and no other process to signal.
func isolation() (*syscall.SysProcAttr, error) {
	attributes := sandbox.SameUser()
	attributes.Cloneflags |= unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	attributes.Pdeathsig = unix.SIGKILL
	// Ctrl-C is for the runner to handle.
	attributes.Setsid = true
	return attributes, nil
}

// lockDown leaves every thread only memory, threads, time and its two pipes.
// No call that is left takes a path or makes a socket.
func lockDown() error {
	if err := closeInherited(); err != nil {
		return fmt.Errorf("close inherited files: %w", err)
	}
	// no_new_privs must be set on the thread that loads the filter.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Without ESRCH, the library would take a thread that was left out for success.
	const everyThread = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: everyThread, Policy: seccomp.Policy{
		DefaultAction: seccomp.ActionErrno,
		Syscalls: []seccomp.SyscallGroup{{Action: seccomp.ActionAllow, Names: []string{
			"read", "write", "close", "exit", "exit_group",
			"brk", "mmap", "munmap", "mremap", "mprotect", "madvise",
			"clone", "clone3", "futex", "set_robust_list", "rseq", "sched_yield", "sched_getaffinity", "getpid", "gettid",
			"tgkill", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall",
			"nanosleep", "clock_nanosleep", "clock_gettime", "gettimeofday", "getrandom",
			"epoll_create1", "epoll_ctl", "epoll_pwait", "eventfd2",
		}}},
	}})
	if err != nil {
		return fmt.Errorf("install the seccomp filter: %w", err)
	}
	return nil
}

// closeInherited closes what the runner's own parent left open. Go marks all that it opens close-on-exec.
func closeInherited() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > 2 && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	return err
}
