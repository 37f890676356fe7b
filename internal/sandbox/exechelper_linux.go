package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

const execHelperName = "sandbox-exec-helper"

// IsStarter reports whether this process was started by init to confine itself and exec a tool.
func IsStarter() bool { return os.Args[0] == execHelperName && os.Getppid() == 1 }

// Starter confines this process and replaces it with the tool. init cannot do so
// from a thread, as it does for a command, since a tight profile allows no fork.
// If Starter returns, init has been told why and the caller must exit.
func Starter() {
	runtime.LockOSThread()
	unix.CloseOnExec(messagesFD)
	parent := os.NewFile(messagesFD, "init")
	var c command
	status, err := StatusFailed, gob.NewDecoder(parent).Decode(&c)
	if err == nil {
		status, err = c.execTool()
	}
	_ = gob.NewEncoder(parent).Encode(message{Kind: failed, Status: status, Text: err.Error()}) // init notices silence too
}

func (c command) execTool() (status int, err error) {
	if err := os.Chdir(c.View.Dir); err != nil {
		return StatusFailed, err
	}
	if err := confine.Thread(nil); err != nil {
		return StatusFailed, err
	}
	if err := confine.Tool(slices.Concat(c.Tool.Programs, c.Tool.Loaders)); err != nil {
		return StatusFailed, err
	}
	switch err := confine.Exec(c.Tool.Program, c.Args, c.Env, c.Tool.Filters); {
	case errors.Is(err, confine.ErrFilter):
		return StatusFailed, err
	case errors.Is(err, fs.ErrNotExist):
		return statusNotFound, fmt.Errorf("%s: command not found; if it or its interpreter is outside the sandbox's view, add that to the tool's read", c.Args[0])
	case errors.Is(err, unix.ENOEXEC):
		return statusNotExecutable, fmt.Errorf("%s: %w: if it is a script, begin it with a line such as #!/bin/sh", c.Args[0], err)
	default:
		return statusNotExecutable, fmt.Errorf("%s: %w", c.Args[0], err)
	}
}
