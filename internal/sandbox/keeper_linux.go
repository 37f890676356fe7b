package sandbox

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// echoWindow is how far apart init and the supervisor may notice one signal that
// was sent to their whole process group.
const echoWindow = 50 * time.Millisecond

// keeper is init's part in making the command behave as the shell's own child.
//
// The supervisor, init and the command share the process group that the shell
// made. A signal to the group, such as Ctrl-C, reaches the command by itself. One
// to the supervisor alone must be passed on. init tells them apart by whether it
// got the signal too.
type keeper struct {
	supervisor channel
	pid        int // zero once the command has ended
	stoppedBy  syscall.Signal
	asleep     bool // the supervisor has stopped itself, or is about to

	seen map[syscall.Signal][]time.Time
}

func (k *keeper) run(messages <-chan message, signals chan os.Signal) {
	k.seen = map[syscall.Signal][]time.Time{}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	overdue := make(chan syscall.Signal)
	for k.reap(); ; {
		var wake <-chan time.Time
		if k.asleep && k.stoppedBy == 0 { // something inside has continued or ended the command
			wake = time.After(echoWindow)
		}
		select {
		case <-children:
			k.reap()
		case <-wake:
			_ = unix.Kill(0, unix.SIGCONT)
		case s := <-signals:
			number, _ := s.(syscall.Signal)
			k.seen[number] = append(k.recent(number), time.Now())
		case number := <-overdue:
			k.forward(number)
		case m, open := <-messages:
			switch {
			case !open:
				return
			case m.Kind == forward && len(k.recent(m.Signal)) == 0:
				time.AfterFunc(echoWindow, func() { overdue <- m.Signal })
			default:
				k.obey(m)
			}
		}
	}
}

func (k *keeper) obey(m message) {
	switch k.reap(); {
	case m.Kind == forward:
		k.forward(m.Signal)
	case m.Kind == awake:
		k.asleep = false
	case m.Kind == maySleep && k.stoppedBy != 0:
		k.asleep = true
		k.supervisor.send(message{Kind: sleep, Signal: k.stoppedBy})
	case m.Kind == foreground && k.group() != 0:
		if terminal, err := os.Open("/dev/tty"); err == nil {
			signal.Ignore(syscall.SIGTTOU)
			_ = unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPGRP, k.group())
			_ = terminal.Close()
		}
		_ = unix.Kill(-k.group(), unix.SIGCONT)
	}
}

// recent lists the times at which init got a signal that the supervisor has yet to report.
func (k *keeper) recent(number syscall.Signal) []time.Time {
	times := k.seen[number]
	for len(times) > 0 && (time.Since(times[0]) > time.Second || len(times) > signalBacklog) {
		times = times[1:]
	}
	return times
}

// group is the command's process group, or zero while that is the supervisor's.
func (k *keeper) group() int {
	if group, err := unix.Getpgid(k.pid); err == nil && k.pid != 0 {
		return group
	}
	return 0
}

func (k *keeper) forward(number syscall.Signal) {
	times := k.recent(number)
	if len(times) > 0 {
		k.seen[number] = times[1:]
	}
	switch group := k.group(); {
	case k.pid == 0:
	case len(times) == 0:
		_ = unix.Kill(k.pid, number)
	case group != 0: // as the job's leader, it would have stayed in the group
		_ = unix.Kill(-group, number)
	}
}

func (k *keeper) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED|unix.WCONTINUED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case pid <= 0:
			return
		case pid != k.pid:
		case status.Stopped():
			k.stoppedBy = status.StopSignal()
			k.supervisor.send(message{Kind: stopped, Signal: k.stoppedBy, OwnGroup: k.group() != 0})
		case status.Continued():
			k.stoppedBy = 0
		default:
			k.pid, k.stoppedBy = 0, 0
			endOthers()
			k.supervisor.send(message{Kind: exited, Status: int(status)})
		}
	}
}

// endOthers kills what the command left running. init itself stays, and with it
// the network, until the command's last bytes have been passed on.
func endOthers() {
	for unix.Kill(-1, unix.SIGKILL) == nil {
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
