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

// jobControl is init's part in making the command behave as the shell's own child.
//
// The supervisor and init are in the process group that the shell made, and so is
// the command, unless it has the terminal to itself. A signal to the group, such
// as Ctrl-C, reaches the command by itself. One to the supervisor alone must be
// passed on. init tells them apart by whether it got the signal too.
type jobControl struct {
	supervisor channel
	terminal   terminal
	pid        int // zero once the command has ended
	stoppedBy  syscall.Signal
	sleeps     int // how often the supervisor is yet to stop itself or wake
	// wholeJob says that the job has no other member, such as the rest of a pipeline.
	wholeJob bool
	// output is the command's standard output, from when it takes the terminal from the rest of its job.
	output *os.File

	seen      map[syscall.Signal][]time.Time
	continued time.Time // when init last got SIGCONT
}

func (j *jobControl) run(messages <-chan message, signals chan os.Signal) {
	j.seen = map[syscall.Signal][]time.Time{}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	overdue := make(chan syscall.Signal)
	var poll <-chan time.Time
	j.terminal = openTerminal()
	if j.terminal.fd >= 0 {
		poll = time.Tick(terminalPoll)
	}
	j.reap()
	for {
		var wake <-chan time.Time
		if j.sleeps > 0 && j.stoppedBy == 0 { // something inside has continued or ended the command
			wake = time.After(echoWindow)
		}
		select {
		case <-children:
			j.reap()
		case <-poll:
			if j.wantsTerminal() {
				j.supervisor.send(message{Kind: stopped, Signal: unix.SIGTTIN, OwnGroup: true})
			}
		case <-wake:
			_ = unix.Kill(0, unix.SIGCONT)
		case s := <-signals:
			number, _ := s.(syscall.Signal)
			j.seen[number] = append(j.recent(number), time.Now())
			if number == unix.SIGCONT {
				j.continued = time.Now()
			}
		case number := <-overdue:
			j.forward(number)
		case m, open := <-messages:
			switch {
			case !open:
				return
			case m.Kind == freeze:
				for _, missed := range j.holdStill(messages) {
					j.handle(missed)
				}
			case m.Kind == forward && len(j.recent(m.Signal)) == 0:
				time.AfterFunc(echoWindow, func() { overdue <- m.Signal })
			default:
				j.handle(m)
			}
		}
	}
}

func (j *jobControl) handle(m message) {
	j.reap()
	switch {
	case m.Kind == forward:
		j.forward(m.Signal)
	case m.Kind == awake:
		j.sleeps--
	case m.Kind == maySleep && j.stoppedBy != 0:
		j.sleeps++
		j.supervisor.send(message{Kind: sleep, Signal: j.stoppedBy, Foreground: j.group() != 0 && j.terminal.foreground() == j.group()})
	case m.Kind == resume && j.group() != 0:
		if m.Foreground {
			j.holdOutput()
			j.terminal.give(j.group())
		}
		_ = unix.Kill(-j.group(), unix.SIGCONT)
	}
}

// recent lists the times at which init got a signal that the supervisor has yet to report.
func (j *jobControl) recent(number syscall.Signal) []time.Time {
	times := j.seen[number]
	for len(times) > 0 && (time.Since(times[0]) > time.Second || len(times) > signalBacklog) {
		times = times[1:]
	}
	return times
}

// group is the command's process group, or zero while that is the supervisor's.
func (j *jobControl) group() int {
	if group, err := unix.Getpgid(j.pid); err == nil && j.pid != 0 {
		return group
	}
	return 0
}

// wantsTerminal looks for a child that was stopped for using the terminal. A
// command such as timeout starts a process group, which as the job's leader it
// would have had already, and so leaves the foreground without knowing it.
func (j *jobControl) wantsTerminal() bool {
	group := j.group()
	if group == 0 || j.stoppedBy != 0 || j.terminal.foreground() != 0 {
		return false
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	return slices.ContainsFunc(paths, func(path string) bool {
		isStopped, itsGroup := jobState(path)
		return isStopped && itsGroup == group
	})
}

func runsInGroup(pid, group int) bool {
	isStopped, itsGroup := jobState("/proc/" + strconv.Itoa(pid) + "/stat")
	return !isStopped && itsGroup == group
}

// jobState reads a process's stat file. The group is -1 if it has gone.
func jobState(path string) (isStopped bool, group int) {
	fields := statFields(path)
	if len(fields) < 3 {
		return false, -1
	}
	group, _ = strconv.Atoi(fields[2])
	return fields[0] == "T", group
}

// statFields begins with the state, which follows the name.
func statFields(path string) []string {
	stat, _ := os.ReadFile(path)
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
}

func threadState(folder string) string { return append(statFields(folder+"/stat"), "")[0] }

// holdOutput keeps the rest of a pipeline from seeing the end of its input before shareInterrupt.
func (j *jobControl) holdOutput() {
	if j.wholeJob || j.output != nil {
		return
	}
	process, err := unix.PidfdOpen(j.pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	if fd, err := unix.PidfdGetfd(process, 1, 0); err == nil {
		j.output = os.NewFile(uintptr(fd), "output")
	}
}

// shareInterrupt gives the rest of the job the Ctrl-C that it missed while the command had the
// terminal. As a shell does, it infers the key from what the command died of.
func (j *jobControl) shareInterrupt(status unix.WaitStatus) {
	if by := status.Signal(); (by == unix.SIGINT || by == unix.SIGQUIT) && !j.wholeJob && j.terminal.foreground() == j.pid {
		_ = unix.Kill(0, by)
	}
	_ = j.output.Close()
}

func (j *jobControl) forward(number syscall.Signal) {
	times := j.recent(number)
	if len(times) > 0 {
		j.seen[number] = times[1:]
	}
	switch group := j.group(); {
	case j.pid == 0:
	case len(times) == 0 && number == unix.SIGTSTP && time.Since(j.continued) < 2*echoWindow: // which has cancelled init's own copy
	case len(times) == 0:
		_ = unix.Kill(j.pid, number)
	case group != 0: // as the job's leader, it would have stayed in the group
		_ = unix.Kill(-group, number)
	}
}

func (j *jobControl) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED|unix.WCONTINUED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case pid <= 0:
			return
		case pid != j.pid:
		case status.Stopped():
			j.stoppedBy = status.StopSignal()
			j.supervisor.send(message{Kind: stopped, Signal: j.stoppedBy, OwnGroup: j.group() != 0})
		case status.Continued():
			j.stoppedBy = 0
		default:
			j.shareInterrupt(status)
			j.pid, j.stoppedBy = 0, 0
			killOthers()
			j.supervisor.send(message{Kind: exited, Status: int(status)})
		}
	}
}

// killOthers kills what the command left running. init itself stays, and with it
// the network, until the command's last bytes have been passed on.
func killOthers() {
	for unix.Kill(-1, unix.SIGKILL) == nil {
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
