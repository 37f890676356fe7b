package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/internal/net/netns"
	"postern/internal/net/socket"
	"postern/internal/sandbox/broker"
	"postern/internal/sandbox/confine"
	"postern/internal/sandbox/view"
)

// initName leaves "postern" out, so that pkill postern signals the supervisor alone.
const initName = "sandbox-init"

// The exit statuses of a command that never ran.
const (
	StatusFailed        = 125
	statusNotExecutable = 126
	statusNotFound      = 127
)

// IsInit reports whether this process was started to be a sandbox's first.
func IsInit() bool { return os.Args[0] == initName && os.Getpid() == 1 }

// Init builds the sandbox, starts the command in it, and stays until the
// supervisor goes. When it returns, the caller must exit: that ends every process inside.
func Init() {
	// The threads that are moved to the gate or confined must not be the main one.
	runtime.LockOSThread()
	signals := catchSignals()
	conn, err := unixConn(messagesFD)
	if err != nil {
		return
	}
	supervisor := newChannel(conn)
	c, err := prepare(supervisor)
	if err != nil {
		supervisor.send(failure(StatusFailed, err))
		return
	}
	messages := make(chan message)
	go supervisor.receive(messages)
	supervisor.send(message{Kind: ready})
	m := <-messages
	if m.Kind != start {
		return
	}
	if c.Tool != nil {
		go func() { supervisor.send(c.traceTool()) }()
		for open := true; open; { // until the supervisor has gone
			_, open = <-messages
		}
		return
	}
	pid, outcome := c.start(&syscall.SysProcAttr{Setpgid: m.OwnGroup, Foreground: m.OwnGroup && m.Foreground})
	dropCaught(signals) // the command was not there to get these, so the supervisor's report of one must be passed on
	supervisor.send(outcome)
	if outcome.Kind != started {
		return
	}
	for i := range c.Pipes {
		_ = unix.Close(firstPipeFD + i)
	}
	releaseStreams(0, 1, 2)
	(&jobControl{supervisor: supervisor, pid: pid, wholeJob: m.OwnGroup}).run(messages, signals)
}

func prepare(supervisor channel) (c command, err error) {
	// Whatever else the supervisor inherited must not reach the command.
	if err := unix.CloseRange(messagesFD, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return c, fmt.Errorf("close_range: %w: postern needs Linux 5.12 or later", err)
	}
	sockets, err := unixConn(socketsFD)
	if err != nil {
		return c, err
	}
	var n network
	if err := supervisor.decoder.Decode(&n); err != nil {
		return c, err
	}
	gate, err := netns.New()
	if err != nil {
		return c, ExplainNamespaces(err)
	}
	wired := make(chan error, 1)
	go func() { wired <- buildNetwork(gate, n) }()
	go serveSockets(sockets, [2]socket.Namespace{inGate: gate.Socket, inAgent: socket.Here})

	if err := supervisor.decoder.Decode(&c); err != nil {
		return c, err
	}
	umask := unix.Umask(0o022)
	root, err := view.Build(c.View.Mounts)
	unix.Umask(umask)
	if err != nil {
		return c, fmt.Errorf("cannot build the sandbox's file system: %w%s", err, mountHint(err))
	}
	if err := <-wired; err != nil {
		return c, fmt.Errorf("cannot build the sandbox's network: %w", err)
	}
	if err := root.Enter(); err != nil {
		return c, fmt.Errorf("cannot enter the sandbox's file system: %w", err)
	}
	// The command shares this user and this /proc, and must not read or trace init.
	return c, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// start runs the command from a thread that has given up what the command must not have.
func (c command) start(job *syscall.SysProcAttr) (pid int, outcome message) {
	done := make(chan message)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends here
		err := broker.Start(&c.View)
		if err == nil {
			err = c.confineThread(c.View.Sockets)
		}
		if err != nil {
			done <- failure(StatusFailed, err)
			return
		}
		pid, err = c.exec(job)
		done <- c.execOutcome(err, "add --read PATH")
	}()
	outcome = <-done
	return pid, outcome
}

func (c command) confineThread(sockets []string) error {
	return errors.Join(os.Chdir(c.View.Dir), confine.Thread(sockets))
}

// execOutcome gives a failed exec the status that a shell would. fix says how to bring a program into the view.
func (c command) execOutcome(err error, fix string) message {
	var errno syscall.Errno
	switch {
	case err == nil:
		return message{Kind: started}
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return failure(statusNotFound, fmt.Errorf("%s: command not found; if it or its interpreter is outside the sandbox's view, %s", c.Args[0], fix))
	case errors.As(err, &errno):
		err = errno
	}
	return failure(statusNotExecutable, fmt.Errorf("%s: %w", c.Args[0], err))
}

func (c command) exec(job *syscall.SysProcAttr) (int, error) {
	for _, variable := range c.Env {
		if path, found := strings.CutPrefix(variable, "PATH="); found {
			_ = os.Setenv("PATH", path)
		}
	}
	program, err := exec.LookPath(c.Args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, err
	}
	attributes := &syscall.ProcAttr{Env: c.Env, Files: []uintptr{0, 1, 2}, Sys: job}
	for i, number := range c.Pipes {
		for len(attributes.Files) <= number {
			attributes.Files = append(attributes.Files, ^uintptr(0))
		}
		attributes.Files[number] = uintptr(firstPipeFD + i)
	}
	pid, err := syscall.ForkExec(program, c.Args, attributes)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		return syscall.ForkExec("/bin/sh", slices.Concat([]string{"/bin/sh", program}, c.Args[1:]), attributes)
	}
	return pid, err
}
