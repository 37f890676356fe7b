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

// stopLatch tells whether this process has been continued, which a channel of signals tells
// only later. It is a stop signal that waits, blocked, on one thread: the kernel drops that at SIGCONT.
type stopLatch struct{ mask unix.Sigset_t }

const latchBit = 1 << (unix.SIGTTOU - 1)

func newStopLatch() (l stopLatch) {
	runtime.LockOSThread()
	var blocked unix.Sigset_t
	blocked.Val[0] = latchBit
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &l.mask)
	return l
}

func (stopLatch) set() { _ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTTOU) }

func (stopLatch) holds() bool {
	var pending uint64
	_, _, _ = unix.RawSyscall(unix.SYS_RT_SIGPENDING, uintptr(unsafe.Pointer(&pending)), unsafe.Sizeof(pending), 0)
	return pending&latchBit != 0
}

func (l stopLatch) close() {
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &l.mask, nil)
	runtime.UnlockOSThread()
}

// Raise has this process do what a signal does by default: stop, or die without
// a core dump. That is how a shell learns what happened to the command.
func Raise(s syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	withAction(s, actionDefault, func() {
		var only, mask unix.Sigset_t
		only.Val[0] = 1 << (s - 1)
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
		_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &only, &mask) // a stopLatch may have blocked it
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil)
	})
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
