package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/broker"
	"postern/internal/sandbox/view"
)

const (
	// memoryPoll is how often a tool's memory is added up.
	memoryPoll = 20 * time.Millisecond
	// reserveSlack is how much more than its limit a process may reserve. Runtimes
	// and thread stacks reserve much that they never touch.
	reserveSlack = 1 << 30
	// spareThreads is how many threads a tool may have beyond one for each allowed process.
	spareThreads = 1024
	maxOpenFiles = 4096
)

// tracer is init's part in holding a tool to its limits. It traces the tool, so
// that the kernel stops it at each new process, thread and program. Unlike a
// resource limit, that holds for root, and unlike a cgroup it needs no privilege.
type tracer struct {
	tool     *Tool
	programs []os.FileInfo
	// scratch holds the throwaway folders, whose files are memory too.
	scratch []string
	// running says that the exec helper has been replaced by the tool.
	running atomic.Bool
	why     atomic.Pointer[string]
}

// traceTool runs a tool to its end, and returns the message that says how it went.
func (c command) traceTool() message {
	runtime.LockOSThread() // a tracer is one thread
	t := &tracer{tool: c.Tool}
	for _, path := range c.Tool.Programs {
		if info, err := os.Stat(path); err == nil {
			t.programs = append(t.programs, info)
		}
	}
	for _, m := range c.View.Mounts {
		if m.Kind == view.Scratch {
			t.scratch = append(t.scratch, m.Path)
		}
	}
	if err := broker.Start(&c.View); err != nil {
		return failure(StatusFailed, err)
	}
	pid, helper, err := c.forkExecHelper()
	if err != nil {
		return failure(StatusFailed, fmt.Errorf("cannot start the tool: %w", err))
	}
	done := make(chan struct{})
	go t.watchMemory(done)
	status := t.trace(pid)
	close(done)
	killOthers()
	if why := t.why.Load(); why != nil {
		return message{Kind: exited, Status: int(unix.SIGKILL), Text: *why}
	}
	if t.running.Load() {
		return message{Kind: exited, Status: int(status)}
	}
	var m message
	if helper.decoder.Decode(&m) != nil {
		return message{Kind: failed, Status: statusNotExecutable, Text: c.Args[0] + " did not start, and its seccomp profile kept it from saying why"}
	}
	return m
}

func (c command) forkExecHelper() (pid int, helper channel, err error) {
	input, err := c.Tool.openInput()
	if err != nil {
		return 0, helper, err
	}
	defer input.Close()
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return 0, helper, err
	}
	defer theirs.Close()
	pid, err = syscall.ForkExec(Self, []string{execHelperName}, &syscall.ProcAttr{
		Env:   []string{"GODEBUG=asyncpreemptoff=1", "GOGC=off", "GOMAXPROCS=1"}, // see confine.Exec
		Files: []uintptr{input.Fd(), 1, 2, theirs.Fd()},
		Sys:   &syscall.SysProcAttr{Ptrace: true, Setsid: true},
	})
	if err == nil {
		_, err = unix.Wait4(pid, nil, unix.WALL, nil)
	}
	if err == nil {
		err = unix.PtraceSetOptions(pid, unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_TRACEFORK|unix.PTRACE_O_TRACEVFORK|unix.PTRACE_O_TRACECLONE)
	}
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: its limits need ptrace, so kernel.yama.ptrace_scope must be below 3, and no debugger may follow postern's children", err)
	}
	if err != nil {
		return 0, helper, err
	}
	helper = newChannel(ours)
	go func() { _ = helper.encoder.Encode(c) }() // a helper that has gone is noticed by waiting
	return pid, helper, unix.PtraceCont(pid, 0)
}

// openInput opens the sandbox's /dev/null, since through the host's root could change that file.
func (t *Tool) openInput() (*os.File, error) {
	if len(t.Input) == 0 {
		return os.Open(os.DevNull)
	}
	input, feed, err := os.Pipe()
	if err == nil {
		go func() { _, _ = feed.Write(t.Input); _ = feed.Close() }() // the tool need not read it
	}
	return input, err
}

// trace lets the tool's processes go on from each stop, until the first has ended.
func (t *tracer) trace(first int) unix.WaitStatus {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			t.end("it could not be traced: " + err.Error())
			return status
		case status.Stopped():
			t.resume(pid, status)
		case pid == first:
			return status
		}
	}
}

func (t *tracer) resume(pid int, status unix.WaitStatus) {
	var signal syscall.Signal
	switch event := status.TrapCause(); {
	case event == unix.PTRACE_EVENT_EXEC:
		t.checkProgram(pid)
	case event > 0:
		t.checkProcesses()
	case status.StopSignal() != unix.SIGSTOP: // with which each new process reports
		signal = status.StopSignal()
	}
	if t.why.Load() == nil {
		_ = unix.PtraceCont(pid, int(signal)) // it may have been killed meanwhile
	}
}

// end kills every process of the tool. The first reason stands.
func (t *tracer) end(why string) {
	why = "the tool was ended: " + why
	t.why.CompareAndSwap(nil, &why)
	_ = unix.Kill(-1, unix.SIGKILL)
}

// checkProgram sees a new program before its first instruction. Landlock must let
// a loader run, and a loader that is run by itself runs any file that it is given.
func (t *tracer) checkProgram(pid int) {
	link := "/proc/" + strconv.Itoa(pid) + "/exe"
	switch info, err := os.Stat(link); {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ESRCH): // it has been killed
	case err != nil:
		t.end("it ran a program that this user cannot read, and so postern cannot check")
	case !slices.ContainsFunc(t.programs, func(listed os.FileInfo) bool { return os.SameFile(listed, info) }):
		path, _ := os.Readlink(link)
		t.end(fmt.Sprintf("it ran %q, which is not among its executables", path))
	case !t.running.Swap(true):
		if err := t.setLimits(pid); err != nil {
			t.end("its limits could not be set: " + err.Error())
		}
	}
}

func (t *tracer) setLimits(pid int) error {
	// A core limit of one byte also keeps a dump from the host's crash handler.
	limits := map[int]uint64{unix.RLIMIT_CORE: 1, unix.RLIMIT_NOFILE: maxOpenFiles}
	if t.tool.Program != Self { // which reserves terabytes if it was built with the race detector
		limits[unix.RLIMIT_DATA] = uint64(t.tool.MaxMemory) + reserveSlack
	}
	for resource, limit := range limits {
		var old unix.Rlimit
		if err := unix.Prlimit(pid, resource, nil, &old); err != nil {
			return err
		}
		limit = min(limit, old.Max)
		if err := unix.Prlimit(pid, resource, &unix.Rlimit{Cur: limit, Max: limit}, nil); err != nil {
			return err
		}
	}
	// If the host runs out of memory all the same, the tool is the first to go.
	return os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0)
}

func (t *tracer) checkProcesses() {
	switch all, err := listProcesses(); {
	case err != nil:
		t.end("its processes could not be counted: " + err.Error())
	case len(all) > t.tool.MaxProcesses:
		t.end(fmt.Sprintf("it had more than %d processes at once (max_processes)", t.tool.MaxProcesses))
	case all.threads() > int64(t.tool.MaxProcesses+spareThreads):
		t.end(fmt.Sprintf("it had more than %d threads at once (max_processes, and %d more)", t.tool.MaxProcesses+spareThreads, spareThreads))
	}
}

func (t *tracer) watchMemory(done <-chan struct{}) {
	for tick := time.Tick(memoryPoll); ; {
		select {
		case <-done:
			return
		case <-tick:
		}
		if !t.running.Load() {
			continue
		}
		switch all, err := listProcesses(); {
		case err != nil:
			t.end("its memory could not be measured: " + err.Error())
		case all.exceed(t.tool.MaxMemory - tmpfsUsage(t.scratch)):
			t.end("it used more than " + humanize.IBytes(uint64(t.tool.MaxMemory)) + " of memory, temporary files included (max_memory)")
		}
	}
}
