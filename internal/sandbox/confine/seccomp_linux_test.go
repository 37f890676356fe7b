package confine

import (
	"encoding/binary"
	"math/bits"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	ownArch = unix.AUDIT_ARCH_X86_64 // any will do, since the filter is given it
	allowed = unix.SECCOMP_RET_ALLOW
)

func refused(errno unix.Errno) uint32 { return unix.SECCOMP_RET_ERRNO | uint32(errno) }

type call struct {
	name   string
	number uint32
	args   [2]uint64
	want   uint32
}

// check lays out each call as a little-endian kernel does, but for the order of the bytes
// within each word, which the VM reads as it would a packet's.
func check(t *testing.T, filter []bpf.Instruction, arch uint32, calls []call) {
	t.Helper()
	vm, err := bpf.NewVM(filter)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range calls {
		var data []byte
		for _, word := range []uint32{c.number, arch, 0, 0, uint32(c.args[0]), uint32(c.args[0] >> 32), uint32(c.args[1]), uint32(c.args[1] >> 32)} {
			data = binary.BigEndian.AppendUint32(data, word)
		}
		if got, err := vm.Run(data); err != nil || uint32(got) != c.want {
			t.Errorf("%s: got %#x, %v; want %#x", c.name, got, err, c.want)
		}
	}
}

func TestOnlySocketsThatEndAtTheNamespaceCanBeMade(t *testing.T) {
	for _, number := range []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
		for family := range uint64(64) {
			want := refused(unix.EAFNOSUPPORT)
			switch family {
			case unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_PACKET:
				want = allowed
			}
			check(t, callFilter(ownArch), ownArch, []call{
				{"a family", number, [2]uint64{family}, want},
				{"a family with high bits, which the kernel ignores", number, [2]uint64{1<<32 | family}, want},
			})
		}
	}
}

func TestTerminalCannotBeTypedInto(t *testing.T) {
	check(t, callFilter(ownArch), ownArch, []call{
		{"TIOCSTI", unix.SYS_IOCTL, [2]uint64{0, unix.TIOCSTI}, refused(unix.EPERM)},
		{"TIOCSTI with high bits", unix.SYS_IOCTL, [2]uint64{0, 1<<32 | unix.TIOCSTI}, refused(unix.EPERM)},
		{"TIOCLINUX", unix.SYS_IOCTL, [2]uint64{0, unix.TIOCLINUX}, refused(unix.EPERM)},
		{"TIOCSETD", unix.SYS_IOCTL, [2]uint64{0, unix.TIOCSETD}, refused(unix.EPERM)},
		{"the window's size", unix.SYS_IOCTL, [2]uint64{unix.TIOCSTI, unix.TIOCGWINSZ}, allowed},
	})
}

func TestCallsThatLeaveTheSandboxFail(t *testing.T) {
	check(t, callFilter(ownArch), ownArch, []call{
		{name: "io_uring_setup", number: unix.SYS_IO_URING_SETUP, want: refused(unix.ENOSYS)},
		{name: "request_key", number: unix.SYS_REQUEST_KEY, want: refused(unix.ENOSYS)},
		{name: "mount", number: unix.SYS_MOUNT, want: refused(unix.EPERM)},
		{name: "fsopen", number: unix.SYS_FSOPEN, want: refused(unix.EPERM)},
		{name: "open_by_handle_at", number: unix.SYS_OPEN_BY_HANDLE_AT, want: refused(unix.EPERM)},
		{name: "bpf", number: unix.SYS_BPF, want: refused(unix.EPERM)},
		{name: "openat", number: unix.SYS_OPENAT, want: allowed},
		{name: "ptrace, for a debugger", number: unix.SYS_PTRACE, want: allowed},
	})
}

func TestOtherCallingConventionsAreRefused(t *testing.T) {
	check(t, callFilter(ownArch), unix.AUDIT_ARCH_I386, []call{{name: "i386", number: unix.SYS_READ, want: unix.SECCOMP_RET_KILL_PROCESS}})
	check(t, callFilter(ownArch), ownArch, []call{
		{name: "x32", number: firstX32Call | unix.SYS_READ, want: refused(unix.ENOSYS)},
		{name: "native", number: unix.SYS_READ, want: allowed},
	})
}

func TestToolCannotEscapeItsTracerOrItsLimits(t *testing.T) {
	const fork = uint64(unix.SIGCHLD)
	check(t, toolFilter(), ownArch, []call{
		{"a fork", unix.SYS_CLONE, [2]uint64{fork}, allowed},
		{"an untraced child", unix.SYS_CLONE, [2]uint64{fork | unix.CLONE_UNTRACED}, refused(unix.EPERM)},
		{"a child in a user namespace", unix.SYS_CLONE, [2]uint64{fork | unix.CLONE_NEWUSER}, refused(unix.EPERM)},
		{"a user namespace", unix.SYS_UNSHARE, [2]uint64{unix.CLONE_NEWUSER}, refused(unix.EPERM)},
		{"descriptors of its own", unix.SYS_UNSHARE, [2]uint64{unix.CLONE_FILES}, allowed},
		{"init's limits", unix.SYS_PRLIMIT64, [2]uint64{1}, refused(unix.EPERM)},
		{"its own limits", unix.SYS_PRLIMIT64, [2]uint64{0}, allowed},
		{name: "clone3", number: unix.SYS_CLONE3, want: refused(unix.ENOSYS)},
		{name: "memfd_create", number: unix.SYS_MEMFD_CREATE, want: refused(unix.ENOSYS)},
		{name: "ptrace", number: unix.SYS_PTRACE, want: refused(unix.EPERM)},
		{name: "execve", number: unix.SYS_EXECVE, want: allowed},
	})
}

func TestRootKeepsNoPowerOverMountsNetworkOrInit(t *testing.T) {
	if rootCapabilityMask&(1<<unix.CAP_SYS_ADMIN|1<<unix.CAP_NET_ADMIN|1<<unix.CAP_SYS_PTRACE|1<<unix.CAP_SETPCAP|1<<unix.CAP_DAC_READ_SEARCH) != 0 {
		t.Errorf("root keeps %#x", rootCapabilityMask)
	}
	if kept, named := bits.OnesCount(rootCapabilityMask), len(RootCapabilities()); kept != named {
		t.Errorf("root keeps %d capabilities, and profiles are told of %d", kept, named)
	}
}
