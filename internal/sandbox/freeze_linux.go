package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// freezePatience is how long the sandbox's threads may take to come to rest.
	freezePatience = 2 * time.Second
	// A program has redrawDelay to see that its terminal has changed, and up to redrawPatience more while the sandbox is busy.
	redrawDelay, redrawPatience = 200 * time.Millisecond, time.Second
)

// ErrNoTerminal says that nobody can be asked where the command runs.
var ErrNoTerminal = errors.New("there is no terminal in the foreground")

// Borrow holds every process of the sandbox still, and lends use the terminal, in raw mode. use must
// return when its context ends, and reports whether the command must draw its screen again. Wait must be running.
func (s *Sandbox) Borrow(ctx context.Context, use func(context.Context, *os.File) (redraw bool)) error {
	t := s.terminal
	if t.fd < 0 {
		return ErrNoTerminal
	}
	m, err := s.tell(ctx, freeze)
	redraw := false
	switch {
	case err != nil:
		return err
	case m.Text != "":
		err = errors.New(m.Text)
	case !m.Foreground && !t.isOurs():
		err = ErrNoTerminal
	default:
		redraw, err = s.lend(ctx, use)
	}
	if _, ended := s.tell(ctx, thaw); redraw && ended == nil {
		s.jiggle()
	}
	return err
}

// tell waits until init has done it.
func (s *Sandbox) tell(ctx context.Context, kind messageKind) (message, error) {
	s.init.send(message{Kind: kind})
	select {
	case m := <-s.frozen:
		return m, nil
	case <-ctx.Done():
		return message{}, ctx.Err()
	}
}

func (s *Sandbox) lend(ctx context.Context, use func(context.Context, *os.File) bool) (redraw bool, err error) {
	t := s.terminal
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.interrupt.Store(&cancel)
	defer s.interrupt.Store(nil)

	tty, err := os.OpenFile("/dev/tty", os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	defer tty.Close()
	modes, err := unix.IoctlGetTermios(t.fd, unix.TCGETS)
	if err != nil {
		return false, err
	}
	raw := unix.Termios{Cflag: modes.Cflag | unix.CREAD, Ispeed: modes.Ispeed, Ospeed: modes.Ospeed}
	raw.Cc[unix.VMIN] = 1
	defer t.give(t.foreground())
	t.give(unix.Getpgrp())
	if err := errors.Join(unix.IoctlSetTermios(t.fd, unix.TCSETS, &raw), unix.IoctlSetInt(t.fd, unix.TCXONC, unix.TCOON)); err != nil {
		return false, err
	}
	redraw = use(ctx, tty)
	return redraw, unix.IoctlSetTermios(t.fd, unix.TCSETS, modes)
}

// jiggle has a full-screen program draw anew. Many ignore SIGWINCH unless the size has really changed, so that
// lasts until they have had time to look. It changes twice: just after a thaw, any thread may take the signal.
func (s *Sandbox) jiggle() {
	fd := s.terminal.fd
	size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
	if err != nil || size.Col < 3 {
		return
	}
	narrower := *size
	for range 2 {
		narrower.Col--
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &narrower)
		time.Sleep(redrawDelay)
		for deadline := time.Now().Add(redrawPatience); s.busy() && time.Now().Before(deadline); {
			time.Sleep(redrawDelay / 10)
		}
		if now, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err != nil || *now != narrower { // the person has changed it
			return
		}
	}
	_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size)
}

// busy reports whether a thread of the command is running, or waits for a processor.
func (s *Sandbox) busy() bool {
	return slices.ContainsFunc(commandThreads(s.Root()), func(thread string) bool { return threadState(thread) == "R" })
}

// commandThreads lists the folders of all threads but init's, in the sandbox with that root.
func commandThreads(root string) []string {
	threads, _ := filepath.Glob(root + "/proc/[0-9]*/task/*")
	return slices.DeleteFunc(threads, func(thread string) bool { return strings.HasPrefix(thread, root+"/proc/1/") })
}

// holdStill freezes the sandbox until the supervisor says otherwise, and returns the messages that came meanwhile.
// It traces each thread: unlike a stop signal, that is unseen by shells, and no timer or other process can undo it.
func (j *jobControl) holdStill(messages <-chan message) (missed []message) {
	tracer, held, release := 0, make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // never unlocked: the end of the thread lets every tracee go on, with its signals
		tracer = unix.Gettid()
		held <- seizeAll()
		<-release
	}()
	answer := message{Kind: frozen, Foreground: j.terminal.foreground() > 0}
	if err := <-held; err != nil {
		answer.Text = "the command cannot be held still: " + err.Error()
	}
	j.supervisor.send(answer)
	for m := range messages {
		if m.Kind == thaw {
			break
		}
		missed = append(missed, m)
	}
	close(release)
	for unix.Tgkill(os.Getpid(), tracer, 0) == nil { // until then, a wait would take the tracer's news for a stop
		time.Sleep(time.Millisecond)
	}
	j.supervisor.send(message{Kind: frozen})
	return missed
}

// seizeAll goes round until it finds no thread that is new, or could still run.
func seizeAll() error {
	seized := map[string]bool{}
	for deadline := time.Now().Add(freezePatience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		settled := true
		for _, thread := range commandThreads("") {
			state := threadState(thread)
			if !seized[thread] {
				seized[thread], settled = true, false
				if err := seize(thread); err != nil && state != "Z" {
					return err
				}
			}
			settled = settled && state != "R" && state != "S"
		}
		if settled {
			return nil
		}
	}
	return errors.New("its threads do not come to rest")
}

func seize(thread string) error {
	id, _ := strconv.Atoi(filepath.Base(thread))
	err := unix.PtraceSeize(id)
	if err == nil {
		err = unix.PtraceInterrupt(id)
	} else if status, _ := readProcFields(thread + "/status"); status == nil {
		return nil
	} else if status["TracerPid"] != 0 { // any signal makes it wait for its debugger, which is held too
		err = unix.Tgkill(int(status["Tgid"]), id, unix.SIGURG)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("ptrace: %w", err)
	}
	return nil
}
