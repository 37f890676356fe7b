package sandbox

import (
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// terminal is the controlling terminal, which the command uses directly. Without one, its methods do nothing.
type terminal struct {
	fd int
	// modes is how it was set, if postern started in the foreground.
	modes *unix.Termios
}

func openTerminal() terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return terminal{fd: -1}
	}
	t := terminal{fd: fd}
	if t.isOurs() {
		t.modes, _ = unix.IoctlGetTermios(fd, unix.TCGETS)
	}
	return t
}

func (t terminal) foreground() int {
	group, err := unix.IoctlGetUint32(t.fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return int(group)
}

func (t terminal) isOurs() bool { return t.foreground() == unix.Getpgrp() }

func (t terminal) give(group int) {
	withAction(unix.SIGTTOU, actionIgnore, func() { _ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) })
}

// close takes the terminal back from a process group that has ended. If the
// command had no chance to tidy up, it also undoes the command's modes and drops
// the input that was meant for it.
func (t terminal) close(killed bool) {
	if t.fd < 0 {
		return
	}
	defer unix.Close(t.fd)
	signal.Ignore(unix.SIGTTOU) // caught, it would make a write from the background retry for ever
	if group := t.foreground(); group > 0 && errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		t.give(unix.Getpgrp())
	}
	if !killed || t.modes == nil || !t.isOurs() {
		return
	}
	left, err := unix.IoctlGetTermios(t.fd, unix.TCGETS)
	_ = unix.IoctlSetTermios(t.fd, unix.TCSETSF, t.modes)
	if err == nil && left.Lflag&unix.ICANON == 0 && os.Getenv("TERM") != "dumb" {
		// A full-screen program: leave its screen, show the cursor, and stop mouse reports.
		_, _ = unix.Write(t.fd, []byte("\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[0m\r\n"))
	}
}
