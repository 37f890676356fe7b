package profile

import (
	"strings"

	"golang.org/x/sys/unix"
)

// ordinaryCalls is what programs need to work with their own memory, files,
// children and sockets. It leaves out all that administers the machine or looks
// into another process, and the rarely used parts of the kernel.
const ordinaryCalls = `
	brk get_mempolicy madvise map_shadow_stack mbind membarrier mincore mlock mlock2 mlockall mmap mprotect mremap mseal msync
	munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect set_mempolicy

	access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64 fallocate fchdir
	fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64
	ioctl lchown link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2
	pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat statfs statx
	symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes write writev
	fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr removexattr setxattr

	epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_requeue futex_wait futex_waitv
	futex_wake inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select

	arch_prctl capget capset clone execve execveat exit exit_group fork get_robust_list getcpu getegid geteuid getgid getgroups getpgid
	getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid gettid getuid ioprio_get
	landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open prctl prlimit64 restart_syscall rseq
	sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
	sched_setaffinity sched_yield seccomp set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority setregid
	setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname vfork wait4 waitid

	kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait
	rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill

	alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time timer_create timer_delete
	timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime

	accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto setsockopt
	shutdown socket socketpair`

func builtIn(m machine) allowlist {
	list := allowlist{otherwise: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	for name := range strings.FieldsSeq(ordinaryCalls) {
		if call, found := m.number(name); found {
			list.rules = append(list.rules, rule{call: call, action: unix.SECCOMP_RET_ALLOW})
		}
	}
	return list
}
