package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// freezePatience is how long the sandbox's threads may take to come to rest.
const freezePatience = 2 * time.Second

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
		t.jiggle()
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

// jiggle has a full-screen program draw anew. Many ignore SIGWINCH unless the size has really changed.
func (t terminal) jiggle() {
	size, err := unix.IoctlGetWinsize(t.fd, unix.TIOCGWINSZ)
	if err != nil || size.Col < 2 {
		return
	}
	narrower := *size
	narrower.Col--
	_ = unix.IoctlSetWinsize(t.fd, unix.TIOCSWINSZ, &narrower)
	time.Sleep(200 * time.Millisecond)
	if now, err := unix.IoctlGetWinsize(t.fd, unix.TIOCGWINSZ); err == nil && *now == narrower {
		_ = unix.IoctlSetWinsize(t.fd, unix.TIOCSWINSZ, size)
	}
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
		threads, _ := filepath.Glob("/proc/[0-9]*/task/*")
		settled := true
		for _, thread := range threads {
			if filepath.Dir(thread) == "/proc/1/task" {
				continue
			}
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
