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

// isWholeJob reports whether postern is a job by itself on this terminal. The
// command can then have a process group of its own, as it would have had. The
// supervisor's group has no number inside, which confuses interactive shells.
func (t terminal) isWholeJob() bool {
	_, notInput := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	_, notOutput := unix.IoctlGetUint32(1, unix.TIOCGPGRP)
	return t.fd >= 0 && notInput == nil && notOutput == nil && unix.Getpgrp() == os.Getpid()
}

// reclaim takes the terminal back from a process group that has ended.
func (t terminal) reclaim() {
	if group := t.foreground(); group > 0 && errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		t.give(unix.Getpgrp())
	}
}

// close undoes the modes of a command that had no chance to, and drops the input that was meant for it.
func (t terminal) close(killed bool) {
	if t.fd < 0 {
		return
	}
	defer unix.Close(t.fd)
	signal.Ignore(unix.SIGTTOU) // caught, it would make a write from the background retry for ever
	t.reclaim()
	if !killed || t.modes == nil || !t.isOurs() {
		return
	}
	_ = unix.IoctlSetTermios(t.fd, unix.TCSETSF, t.modes)
	if name := os.Getenv("TERM"); name != "dumb" && name != "" {
		// Leave any second screen, keeping the cursor's place if there is none; show the cursor; reset keys, mouse and colours.
		_, _ = unix.Write(t.fd, []byte("\x1b7\x1b[?1049l\x1b8\x1b[?25h\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[0m\r\n"))
	}
}
