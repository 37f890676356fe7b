package confine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// CheckTools reports, with its fix, what the kernel lacks to confine a tool.
func CheckTools() error {
	if landlockABI() < abiRefer {
		return errors.New("this kernel cannot limit the programs that a tool runs: use Linux 5.19 or later, with landlock in its lsm= boot parameter")
	}
	return nil
}

// Tool confines further a thread that Thread has confined: it can run only the
// given files, and cannot slip away from the process that counts what it uses.
func Tool(executables []string) error {
	if err := CheckTools(); err != nil {
		return err
	}
	granted := map[string]uint64{"/": unix.LANDLOCK_ACCESS_FS_REFER}
	for _, path := range executables {
		// A rule for a folder would cover all that is in it.
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			granted[path] = unix.LANDLOCK_ACCESS_FS_EXECUTE
		}
	}
	if err := restrict(unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_REFER}, granted); err != nil {
		return fmt.Errorf("limit the programs with Landlock: %w", err)
	}
	return Filter(toolFilter())
}

// AbsentCalls lists the calls that a tool is told do not exist. clone3 keeps its
// flags where a filter cannot read them. The others hold memory that belongs to
// no process, and a memfd is a program that Landlock does not see.
func AbsentCalls() []uint32 {
	return []uint32{unix.SYS_CLONE3, unix.SYS_MEMFD_CREATE, unix.SYS_MEMFD_SECRET, unix.SYS_SHMGET, unix.SYS_MSGGET, unix.SYS_SEMGET}
}

// toolFilter holds whatever a profile allows. callFilter has dealt with other calling conventions.
func toolFilter() []bpf.Instruction {
	const escapes = unix.CLONE_UNTRACED | unix.CLONE_NEWUSER // every other namespace needs a capability
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	refuseIf := func(call uint32, test bpf.JumpTest, value uint32) []bpf.Instruction {
		return []bpf.Instruction{
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: 4},
			load(offsetArgument0), bpf.JumpIf{Cond: test, Val: value, SkipFalse: 1}, fail(unix.EPERM), allow,
		}
	}
	return slices.Concat(
		[]bpf.Instruction{load(offsetCall)},
		when(fail(unix.ENOSYS), AbsentCalls()...),
		when(fail(unix.EPERM), unix.SYS_PTRACE),
		refuseIf(unix.SYS_CLONE, bpf.JumpBitsSet, escapes),
		refuseIf(unix.SYS_UNSHARE, bpf.JumpBitsSet, unix.CLONE_NEWUSER),
		refuseIf(unix.SYS_PRLIMIT64, bpf.JumpNotEqual, 0), // another process's limits, such as init's
		[]bpf.Instruction{allow})
}

// ErrFilter says that the kernel did not take a tool's allowlist.
var ErrFilter = errors.New("the kernel refused the seccomp profile")

// Exec replaces the process with a program under seccomp filters. All but the last must allow seccomp itself.
func Exec(program string, args, env []string, filters [][]bpf.RawInstruction) error {
	path, pathErr := syscall.BytePtrFromString(program)
	argv, argsErr := syscall.SlicePtrFromStrings(args)
	envp, envErr := syscall.SlicePtrFromStrings(env)
	if errors.Join(pathErr, argsErr, envErr) != nil {
		return unix.EINVAL
	}
	programs := make([]*unix.SockFprog, len(filters))
	for i, filter := range filters {
		programs[i] = kernelProgram(filter)
	}
	// From here on the Go runtime must not get a turn: the filters may refuse the calls that it makes.
	for _, p := range programs {
		if _, _, errno := syscall.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(p))); errno != 0 {
			return fmt.Errorf("%w: %w", ErrFilter, errno)
		}
	}
	_, _, errno := syscall.RawSyscall(unix.SYS_EXECVE, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&envp[0])))
	return errno
}
