// Command watch runs a command whose changes of files wait for a broker, which lets each go on unread.
// It is the part of floor that starts inside the sandbox, and is apart so that it starts quickly.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"unsafe"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

func main() {
	if err := watch(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func watch(args []string) error {
	machine, err := arch.GetInfo("")
	if err != nil {
		return err
	}
	notify := bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	program := []bpf.Instruction{bpf.LoadAbsolute{Size: 4}}
	for name := range strings.FieldsSeq("mkdir mkdirat unlink unlinkat rmdir rename renameat renameat2 link linkat chmod fchmodat utimensat") {
		if number, exists := machine.SyscallNames[name]; exists {
			program = append(program, bpf.JumpIf{Val: uint32(number), SkipFalse: 1}, notify)
		}
	}
	program = append(program, bpf.JumpIf{Val: unix.SYS_OPENAT, SkipFalse: 3}, bpf.LoadAbsolute{Off: 32, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT, SkipFalse: 1}, notify, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW})

	runtime.LockOSThread()
	unprivileged := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	listener, err := confine.Listen(program, 0)
	if err := errors.Join(unprivileged, err); err != nil {
		return err
	}
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	go func() {
		for {
			var call [10]uint64 // struct seccomp_notif, which begins with its number
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call)))
			goOn := [3]uint64{call[0], 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE << 32}
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&goOn)))
		}
	}()
	command := exec.Command(args[0], args[1:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	return command.Run()
}
