package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"postern/internal/lang/tooling"
	"postern/internal/sandbox"
	"postern/internal/sandbox/confine"
	"postern/internal/sandbox/profile"
	"postern/internal/sandbox/view"
	"postern/internal/session"
	"postern/internal/supervisor/wrap"
)

// RunHelper does the work of a process that was started from our own binary, and
// reports whether this is one. main must call it first, and return if it is.
func RunHelper() bool {
	switch {
	case sandbox.IsInit():
		sandbox.Init()
	case sandbox.IsExecHelper():
		sandbox.ExecHelper()
	case os.Args[0] == requesterName && os.Getppid() == 1:
		unix.Exit(request(os.Stdin, os.Stdout, os.Stderr))
	default:
		return false
	}
	return true
}

// Check reports why a tool could not be confined on this machine.
func Check(t *tooling.Tool) error {
	if t.Command == nil && t.HTTP == nil {
		return nil
	}
	if _, err := profile.Load(t.SeccompProfile); err != nil {
		return err
	}
	return confine.CheckTools()
}

// Run makes one call, and returns when no process of it is left. The end of ctx
// kills the tool at once. An error means that postern itself failed.
func Run(ctx context.Context, job Job) (Outcome, error) {
	if job.MaxRuntime <= 0 || job.MaxOutput <= 0 || job.MaxMemory <= 0 || job.MaxProcesses <= 0 || (job.Request == nil) == (len(job.Args) == 0) {
		return Outcome{}, errors.New("a call needs all of its limits, and either a command or a request")
	}
	var o Outcome
	notify := func(note string) { o.Notes = append(o.Notes, note) }
	tool, err := job.tool(notify)
	var missing *unrunnable
	if errors.As(err, &missing) {
		o.Status, o.Errors, o.Session = missing.status, []byte(err.Error()+"\n"), job.Session.Child(session.Config{Policy: job.Policy})
		o.Session.End()
		return o, nil
	} else if err != nil {
		return o, err
	}

	stdout, stderr := &head{limit: job.MaxOutput}, &head{limit: job.MaxOutput}
	ended, err := wrap.Call{
		Tool: tool, MaxRuntime: job.MaxRuntime, Policy: job.Policy, Parent: job.Session,
		Seal: slices.Concat(job.Seal, job.everyToolsPrograms()), Mask: job.Mask,
		Files: view.Tool{
			Read: job.Read, Write: job.Write, OthersWrite: job.OthersWrite, ScratchSize: max(job.MaxMemory/2, 1),
			Programs: slices.DeleteFunc(slices.Concat(tool.Programs, tool.Loaders), func(path string) bool { return path == sandbox.Self }),
		},
		Output: stdout, Errors: stderr, Started: job.Started, Notify: notify,
	}.Do(ctx)
	if err != nil && ended.Status != sandbox.StatusFailed {
		_, _ = fmt.Fprintln(stderr, err)
		err = nil
	}
	if ended.Status == 128+int(unix.SIGSYS) {
		notify("the tool was ended: it made a system call that its seccomp profile forbids")
	}
	o.Status, o.Session = ended.Status, ended.Session
	o.Output, o.Errors, o.Truncated = stdout.kept, stderr.kept, stdout.overflowed() || stderr.overflowed()
	return o, err
}

func (job Job) tool(notify func(string)) (tool sandbox.Tool, err error) {
	tool = sandbox.Tool{Args: job.Args, MaxMemory: job.MaxMemory, MaxProcesses: job.MaxProcesses}
	if tool.Filters, err = profile.Load(job.SeccompProfile); err != nil {
		return tool, err
	}
	if job.Request != nil {
		tool.Program, tool.Args = sandbox.Self, []string{requesterName}
		tool.Input, err = encodeRequest(job.Request, job.MaxOutput+margin)
	} else {
		tool.Program, err = find(job.Args[0])
	}
	if err != nil {
		return tool, err
	}
	var allowed programs
	allowed.add(tool.Program)
	for _, name := range job.Executables {
		if path, err := find(name); err != nil {
			notify("executables: " + err.Error())
		} else {
			allowed.add(path)
		}
	}
	tool.Programs, tool.Loaders = allowed.paths, allowed.loaders
	return tool, nil
}

// everyToolsPrograms lists what a call must not rewrite, or it would gain another tool's rules.
func (job Job) everyToolsPrograms() []string {
	if len(job.Write) == 0 {
		return nil
	}
	var all programs
	for _, tool := range job.Session.Policy().Tooling().Tools {
		names := tool.Executables
		if len(tool.Command) > 0 && len(tool.Command[0]) > 0 {
			names = append(slices.Clip(names), tool.Command[0][0].Literal)
		}
		for _, name := range names {
			if path, err := find(name); err == nil {
				all.add(path)
			}
		}
	}
	return slices.Concat(all.paths, all.loaders)
}
