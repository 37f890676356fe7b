package sandbox

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/firewall"
)

// Self is the path by which a tool can be postern's own binary.
const Self = "/proc/self/exe"

// Tool is one call of a tool, and what confines it beyond a command.
type Tool struct {
	// Program is the absolute path of what Args[0] names.
	Program string
	Args    []string
	// Input is the tool's standard input. Without any, that is /dev/null.
	Input []byte
	// Programs holds all that may be run. Loaders holds their ELF interpreters,
	// which may start one of them but never run by themselves.
	Programs, Loaders []string
	// Filters holds the seccomp allowlists. A call must pass them all.
	Filters      [][]bpf.RawInstruction
	MaxMemory    int64
	MaxProcesses int
}

// LaunchTool is Launch for a tool, which shares no stream, terminal or signal
// with this process. The writers are in use until Close returns.
func LaunchTool(tool Tool, rulesets []firewall.Ruleset, stdout, stderr io.Writer) (*Sandbox, error) {
	s := newSandbox(tool.Args)
	s.tool, s.process.Stdout, s.process.Stderr = &tool, stdout, stderr
	s.process.SysProcAttr.Setsid = true
	return s.launch(network{Rulesets: rulesets})
}

// RunTool runs the tool until it and all that it started have ended, or Kill is
// called. If the tool was ended for what it did, why says what that was.
func (s *Sandbox) RunTool() (status syscall.WaitStatus, why string, err error) {
	s.init.send(message{Kind: start})
	switch m := <-s.messages; {
	case m.Kind == exited:
		return syscall.WaitStatus(m.Status), m.Text, nil
	case m.Kind == failed:
		return 0, "", &StartError{m.Status, m.Text}
	case s.killed.Load():
		return syscall.WaitStatus(unix.SIGKILL), "", nil
	default:
		return 0, "", errors.New("the sandbox was ended before its tool was done")
	}
}
