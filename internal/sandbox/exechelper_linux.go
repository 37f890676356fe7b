package sandbox

import (
	"errors"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

const execHelperName = "sandbox-exec-helper"

// IsExecHelper reports whether this process was started by init to confine itself and exec a tool.
func IsExecHelper() bool { return os.Args[0] == execHelperName && os.Getppid() == 1 }

// ExecHelper confines this process and replaces it with the tool. init cannot do so
// from a thread, as it does for a command, since a tight profile allows no fork.
// If ExecHelper returns, init has been told why and the caller must exit.
func ExecHelper() {
	runtime.LockOSThread()
	unix.CloseOnExec(messagesFD)
	parent := newChannel(os.NewFile(messagesFD, "init"))
	parent.send(execTool(parent))
}

// execTool returns only if it fails.
func execTool(parent channel) message {
	var c command
	err := parent.decoder.Decode(&c)
	if err == nil {
		err = c.confineThread(nil)
	}
	if err == nil {
		err = confine.Tool(slices.Concat(c.Tool.Programs, c.Tool.Loaders))
	}
	if err != nil {
		return failure(StatusFailed, err)
	}
	err = confine.Exec(c.Tool.Program, c.Args, c.Env, c.Tool.Filters)
	if errors.Is(err, confine.ErrFilter) {
		return failure(StatusFailed, err)
	}
	outcome := c.execOutcome(err, "add that to the tool's read")
	if errors.Is(err, unix.ENOEXEC) {
		outcome.Text += ": if it is a script, begin it with a line such as #!/bin/sh"
	}
	return outcome
}
