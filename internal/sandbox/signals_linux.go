package sandbox

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const signalBacklog = 64

// catchSignals takes the signals that are the command's business. One that
// postern was started to ignore, as under nohup, stays ignored for the command.
func catchSignals() chan os.Signal {
	caught := make(chan os.Signal, signalBacklog)
	for _, s := range []syscall.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
		unix.SIGWINCH, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU,
	} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught
}

// dropCaught empties the channel of the signals that have arrived so far.
func dropCaught(caught chan os.Signal) {
	barrier := make(chan os.Signal, 1)
	signal.Notify(barrier, unix.SIGWINCH)
	signal.Stop(barrier) // which waits for those that the runtime has yet to hand over
	for len(caught) > 0 {
		<-caught
	}
}

// Raise has this process do what a signal does by default: stop, or die without
// a core dump. That is how a shell learns what happened to the command.
func Raise(s syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	withAction(s, actionDefault, func() { _ = unix.Tgkill(os.Getpid(), unix.Gettid(), s) })
}

const (
	actionDefault = 0
	actionIgnore  = 1
)

// withAction asks the kernel, since the Go runtime offers no way back to a signal's default.
func withAction(s syscall.Signal, handler uint64, do func()) {
	const maskSize = 8
	var saved [4]uint64 // struct sigaction
	action := [4]uint64{handler}
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&saved)), maskSize, 0, 0)
	do()
	if errno == 0 {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&saved)), 0, maskSize, 0, 0)
	}
}
