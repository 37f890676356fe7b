package confine

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in struct seccomp_data. Of each argument only the low half is read,
// as the kernel does for these: a filter on all 64 bits could be sidestepped.
const (
	offsetCall      = 0
	offsetArch      = 4
	offsetArgument0 = 16
	offsetArgument1 = 24
	firstX32Call    = 0x40000000
)

func fail(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

func load(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }

// when ends the filter with the result if the loaded word is one of the values.
func when(result bpf.Instruction, values ...uint32) (code []bpf.Instruction) {
	for _, value := range values {
		code = append(code, bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: 1}, result)
	}
	return code
}

func callFilter(arch uint32) []bpf.Instruction {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}

	// Another calling convention has other numbers, which the rest would not recognise.
	program := []bpf.Instruction{
		load(offsetArch), bpf.JumpIf{Cond: bpf.JumpEqual, Val: arch, SkipTrue: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		load(offsetCall), bpf.JumpIf{Cond: bpf.JumpLessThan, Val: firstX32Call, SkipTrue: 1}, fail(unix.ENOSYS),
	}
	// io_uring makes sockets without a call to filter. The keyring is shared with
	// the host, and can have it run a resolver. Programs cope with a kernel that has neither.
	program = append(program, when(fail(unix.ENOSYS),
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL)...)
	// A nested namespace could mount kernel file systems, in which root is still root,
	// or get from under a mount that the broker has put back.
	program = append(program, when(fail(unix.EPERM),
		unix.SYS_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSPICK, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_PIVOT_ROOT,
		unix.SYS_UMOUNT2, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_BPF, unix.SYS_SYSLOG)...)

	check := func(call, argument uint32, cases []bpf.Instruction, otherwise bpf.Instruction) {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: uint8(len(cases) + 2)}, load(argument))
		program = append(append(program, cases...), otherwise)
	}
	// Only these families end at the network namespace; vsock, for one, does not.
	families := when(allow, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_PACKET)
	check(unix.SYS_SOCKET, offsetArgument0, families, fail(unix.EAFNOSUPPORT))
	check(unix.SYS_SOCKETPAIR, offsetArgument0, families, fail(unix.EAFNOSUPPORT))
	// These type into the terminal, or change what drives it.
	check(unix.SYS_IOCTL, offsetArgument1, when(fail(unix.EPERM), unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD), allow)
	return append(program, allow)
}

func filterCalls() error {
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if arch == 0 {
		return errors.New("there is no filter for " + runtime.GOARCH)
	}
	return Filter(callFilter(arch))
}

// Filter adds a seccomp filter to the calling thread.
func Filter(program []bpf.Instruction) error {
	_, err := addFilter(program, 0)
	return err
}

// Listen is Filter for a program that hands calls over. It returns the descriptor at which they arrive.
func Listen(program []bpf.Instruction, flags uintptr) (int, error) {
	return addFilter(program, flags|unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
}

func addFilter(program []bpf.Instruction, flags uintptr) (int, error) {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return -1, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(kernelProgram(raw))))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

func kernelProgram(raw []bpf.RawInstruction) *unix.SockFprog {
	code := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		code[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
}
