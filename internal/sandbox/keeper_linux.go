package sandbox

import (
	"bytes"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// echoWindow is how far apart init and the supervisor may notice one signal that
// was sent to their whole process group.
const echoWindow = 50 * time.Millisecond

// terminalPoll is how soon init notices a stop that is not reported to it.
const terminalPoll = 200 * time.Millisecond

// keeper is init's part in making the command behave as the shell's own child.
//
// The supervisor and init are in the process group that the shell made, and so is
// the command, unless it has the terminal to itself. A signal to the group, such as Ctrl-C, reaches the command by itself. One
// to the supervisor alone must be passed on. init tells them apart by whether it
// got the signal too.
type keeper struct {
	supervisor channel
	terminal   terminal
	pid        int // zero once the command has ended
	stoppedBy  syscall.Signal
	sleeps     int // how often the supervisor is yet to stop itself or wake
	// wholeJob says that the job has no other member, such as the rest of a pipeline.
	wholeJob bool
	// output is the command's standard output, from when it takes the terminal from the rest of its job.
	output *os.File

	seen map[syscall.Signal][]time.Time
}

func (k *keeper) run(messages <-chan message, signals chan os.Signal) {
	k.seen = map[syscall.Signal][]time.Time{}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	overdue := make(chan syscall.Signal)
	var poll <-chan time.Time
	k.terminal = openTerminal()
	if k.terminal.fd >= 0 {
		poll = time.Tick(terminalPoll)
	}
	for k.reap(); ; {
		var wake <-chan time.Time
		if k.sleeps > 0 && k.stoppedBy == 0 { // something inside has continued or ended the command
			wake = time.After(echoWindow)
		}
		select {
		case <-children:
			k.reap()
		case <-poll:
			if k.wantsTerminal() {
				k.supervisor.send(message{Kind: stopped, Signal: unix.SIGTTIN, OwnGroup: true})
			}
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
	k.reap()
	switch {
	case m.Kind == forward:
		k.forward(m.Signal)
	case m.Kind == awake:
		k.sleeps--
	case m.Kind == maySleep && k.stoppedBy != 0:
		k.sleeps++
		k.supervisor.send(message{Kind: sleep, Signal: k.stoppedBy, Foreground: k.group() != 0 && k.terminal.foreground() == k.group()})
	case m.Kind == resume && k.group() != 0:
		if m.Foreground {
			k.holdOutput()
			k.terminal.give(k.group())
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

// wantsTerminal looks for a child that was stopped for using the terminal. A
// command such as timeout starts a process group, which as the job's leader it
// would have had already, and so leaves the foreground without knowing it.
func (k *keeper) wantsTerminal() bool {
	group := k.group()
	if group == 0 || k.stoppedBy != 0 || k.terminal.foreground() != 0 {
		return false
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	return slices.ContainsFunc(paths, func(path string) bool {
		stat, _ := os.ReadFile(path)
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		return len(fields) > 2 && fields[0] == "T" && fields[2] == strconv.Itoa(group)
	})
}

// holdOutput keeps the rest of a pipeline from seeing the end of its input before shareInterrupt.
func (k *keeper) holdOutput() {
	if k.wholeJob || k.output != nil {
		return
	}
	process, err := unix.PidfdOpen(k.pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	if fd, err := unix.PidfdGetfd(process, 1, 0); err == nil {
		k.output = os.NewFile(uintptr(fd), "output")
	}
}

// shareInterrupt gives the rest of the job the Ctrl-C that it missed while the command had the
// terminal. As a shell does, it infers the key from what the command died of.
func (k *keeper) shareInterrupt(status unix.WaitStatus) {
	if by := status.Signal(); (by == unix.SIGINT || by == unix.SIGQUIT) && !k.wholeJob && k.terminal.foreground() == k.pid {
		_ = unix.Kill(0, by)
	}
	_ = k.output.Close()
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
			k.shareInterrupt(status)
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
