// Package sandbox runs a command in namespaces whose only link leads to a gate.
// It must never run the command unless all of its confinement is in place, and
// never leave a process behind.
//
// The supervisor stays in the host's namespaces. Its child, init, is the first
// process of the new ones: it builds them, hands the supervisor sockets that
// belong to them, and is the command's parent.
package sandbox

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/net/socket"
	"postern/internal/sandbox/view"
)

// StartError says that the command did not run.
type StartError struct {
	// Status is the exit status that tells why.
	Status int
	text   string
}

func (e *StartError) Error() string { return e.text }

// Sandbox is the supervisor's handle on init. Kill and the namespaces are safe
// for concurrent use.
type Sandbox struct {
	// Gate is the namespace with the rules, and Agent the command's.
	Gate, Agent socket.Namespace
	// Ended is closed when no process of the sandbox is left.
	Ended chan struct{}
	// Env holds the command's variables, after Configure.
	Env []string

	process  *exec.Cmd
	conns    [2]*net.UnixConn
	init     channel
	messages chan message
	args     []string
	pipes    []int
	tool     *Tool
	terminal terminal
	signals  chan os.Signal
	killed   atomic.Bool
	searches *searches
	// frozen gets init's answer to a freeze, and interrupt ends what Borrow is doing.
	frozen    chan message
	interrupt atomic.Pointer[context.CancelFunc]
}

// Launch starts to build the network of a sandbox for a command, with a ruleset
// for each of the first Gates. verify has the rules read back once they are loaded.
func Launch(args []string, rulesets []firewall.Ruleset, verify bool) (*Sandbox, error) {
	if err := checkStreams(); err != nil {
		return nil, err
	}
	s := newSandbox(args)
	s.pipes = namedPipes(args)
	s.process.Stdin, s.process.Stdout, s.process.Stderr = os.Stdin, os.Stdout, os.Stderr
	return s.launch(network{rulesets, verify})
}

func newSandbox(args []string) *Sandbox {
	s := &Sandbox{args: args, messages: make(chan message, signalBacklog), frozen: make(chan message, 1), terminal: terminal{fd: -1}, searches: newSearches()}
	s.process = &exec.Cmd{Path: "/proc/self/exe", Args: []string{initName}, SysProcAttr: SameUser(), Env: []string{
		"PATH=/usr/local/bin:/usr/bin:/bin",
		"XTABLES_LOCKFILE=/proc/self/comm", // the lock file of iptables' legacy back end is root's, and nobody shares the gate
		"GOMAXPROCS=8",                     // on few cores, one step's system calls would keep the next step from starting
	}}
	attributes := s.process.SysProcAttr
	attributes.Cloneflags |= unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SETPCAP, unix.CAP_SYS_PTRACE}
	attributes.Pdeathsig = unix.SIGKILL
	return s
}

func (s *Sandbox) launch(n network) (*Sandbox, error) {
	defer func() {
		for _, file := range s.process.ExtraFiles {
			_ = file.Close()
		}
	}()
	for i, kind := range []int{unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
		ours, theirs, err := socketPair(kind)
		if err != nil {
			return nil, err
		}
		s.conns[i], s.process.ExtraFiles = ours, append(s.process.ExtraFiles, theirs)
	}
	for _, fd := range s.pipes {
		s.process.ExtraFiles = append(s.process.ExtraFiles, os.NewFile(uintptr(fd), "pipe"))
	}
	if err := s.process.Start(); err != nil {
		_, _ = s.conns[0].Close(), s.conns[1].Close()
		return nil, ExplainNamespaces(errors.Unwrap(err))
	}
	s.Ended = make(chan struct{})
	go func() {
		_ = s.process.Wait() // the kernel holds init back until it has ended all the others
		close(s.Ended)
	}()
	sockets := &socketClient{conn: s.conns[1]}
	s.Gate, s.Agent, s.init = sockets.namespace(inGate), sockets.namespace(inAgent), newChannel(s.conns[0])
	go s.init.receive(s.messages)
	_ = s.init.encoder.Encode(n) // if init has failed, Ready says why
	return s, nil
}

// Probe reports, as an error with its fix, whether this user can make and use namespaces.
func Probe() error {
	s, err := Launch([]string{""}, nil, false)
	if err != nil {
		return err
	}
	defer s.Close()
	s.Configure(&view.View{}, nil)
	return s.Ready()
}

// SetArgs replaces the command line, of which init learns nothing before Configure.
func (s *Sandbox) SetArgs(args []string) { s.args = args }

// Configure gives the sandbox its files and variables. The gate's sockets can be opened while it is being built.
func (s *Sandbox) Configure(v *view.View, env []string) {
	s.Env = env
	_ = s.init.encoder.Encode(command{Args: s.args, Env: env, View: *v, Pipes: s.pipes, Tool: s.tool}) // as in Launch
}

// Ready waits until a configured sandbox is whole. Its error explains any other that came of the sandbox meanwhile.
func (s *Sandbox) Ready() error { return s.expect(ready) }

// Root is the path at which the supervisor sees the sandbox's files, once it is ready.
func (s *Sandbox) Root() string { return "/proc/" + strconv.Itoa(s.process.Process.Pid) + "/root" }

// Start runs the command. From here on, this process's signals and its standard
// input and output are the command's.
func (s *Sandbox) Start() error {
	s.terminal, s.signals = openTerminal(), catchSignals()
	s.init.send(message{Kind: start, OwnGroup: s.terminal.isWholeJob(), Foreground: s.terminal.isOurs()})
	if err := s.expect(started); err != nil && !s.killed.Load() {
		return err
	}
	releaseStreams(0, 1)
	return nil
}

func (s *Sandbox) expect(kind messageKind) error {
	switch m := <-s.messages; m.Kind {
	case kind:
		return nil
	case failed:
		return &StartError{m.Status, m.Text}
	default:
		return errors.New("the sandbox ended while it was being built: run postern doctor")
	}
}

// Wait passes signals on, and stops whenever the command does, until the command
// and all that it started have ended.
func (s *Sandbox) Wait() (syscall.WaitStatus, error) {
	latch := newStopLatch()
	defer latch.close()
	askedToStop := false
	for {
		select {
		case caught := <-s.signals:
			if number, _ := caught.(syscall.Signal); number != unix.SIGTTIN && number != unix.SIGTTOU {
				if cancel := s.interrupt.Load(); cancel != nil && number != unix.SIGWINCH && number != unix.SIGCONT {
					(*cancel)()
				}
				askedToStop = number == unix.SIGTSTP || askedToStop && number != unix.SIGCONT

				if number == unix.SIGCONT && s.terminal.isOurs() {
					s.init.send(message{Kind: resume, Foreground: true})
				}
				s.init.send(message{Kind: forward, Signal: number})
			}
		case m := <-s.messages:
			switch m.Kind {
			case frozen:
				s.frozen <- m
			case exited:
				s.terminal.reclaim()
				return syscall.WaitStatus(m.Status), nil
			case stopped:
				if m.OwnGroup && (m.Signal == unix.SIGTTIN || m.Signal == unix.SIGTTOU) && s.terminal.isOurs() {
					s.init.send(message{Kind: resume, Foreground: true})
				} else {
					latch.set()
					s.init.send(message{Kind: maySleep})
				}
			case sleep:
				if latch.holds() {
					s.sleep(m.Signal, !askedToStop && (m.Foreground || s.terminal.isOurs()), latch)
				} else { // the answer may be out of date
					latch.set()
					s.init.send(message{Kind: maySleep})
				}
				s.init.send(message{Kind: awake})
			default:
				return 0, errors.New("the sandbox was ended before its command was done")
			}
		}
	}
}

func (s *Sandbox) sleep(by syscall.Signal, stayedInside bool, latch stopLatch) {
	// An editor suspends itself by signalling its process group, and Ctrl-Z goes to
	// the group with the terminal. The shell waits for the whole job to stop.
	stopOthers := by == unix.SIGTSTP && stayedInside
	// bg continues a job's youngest process first. If that reads the terminal at once, the
	// SIGTTIN for the script around postern is cancelled by the SIGCONT that is still on its way.
	if by == unix.SIGTTIN || by == unix.SIGTTOU {
		stopOthers = s.terminal.fd >= 0 && !s.terminal.isOurs() && runsInGroup(os.Getppid(), unix.Getpgrp())
	}
	if stopOthers && latch.holds() {
		withAction(by, actionIgnore, func() { _ = unix.Kill(0, by) })
	}
	// With no shell above, the kernel ignores this signal, as it would have for the command.
	Raise(by)
	if by == unix.SIGTSTP || s.terminal.isOurs() {
		s.init.send(message{Kind: resume, Foreground: s.terminal.isOurs()})
	}
}

// InterruptContext returns a context that ends at SIGINT or SIGTERM.
func (s *Sandbox) InterruptContext() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case caught := <-s.signals:
				if caught == unix.SIGINT || caught == unix.SIGTERM {
					cancel()
				}
			}
		}
	}()
	return ctx, cancel
}

// Kill ends every process in the sandbox. It does not wait.
func (s *Sandbox) Kill() {
	s.killed.Store(true)
	_ = s.process.Process.Kill()
}

// Close ends the sandbox and waits until nothing of it is left.
func (s *Sandbox) Close() {
	_ = s.process.Process.Kill()
	<-s.Ended
	_, _ = s.conns[0].Close(), s.conns[1].Close()
	for open := true; open; {
		_, open = <-s.messages
	}
	s.terminal.close(s.killed.Load())
}
