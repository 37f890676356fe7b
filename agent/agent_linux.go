// Package agent gives a model, a person or an MCP client the tools that a policy
// declares. It must never run a call that is not checked and recorded, or outside
// a sandbox of its own.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"postern/agent/internal/executor"
	"postern/agent/internal/loop"
	"postern/internal/lang/tooling"
	"postern/internal/supervisor"
	"postern/internal/tool/knowledge"
	"postern/rules"
)

// RunHelper must be called first in main. It does the work of a process that was
// started from the program's own binary, and reports whether this is one.
func RunHelper() bool { return executor.RunHelper() || knowledge.RunHelper() }

// Session describes one session. Its methods return an exit status, which is valid even with an error.
type Session struct {
	Policy rules.Input
	// Audit is the log's path, by default a new file. Control, if set, is the path of a control socket.
	Audit, Control string
	// AuditKey, if set, is the file of the key that signs the log, and AuditSpool the folder for its sealed segments.
	AuditKey, AuditSpool string
	// Ollama is the model's server, which no tool may reach.
	Ollama *url.URL
	// Stdout takes results, and Stderr progress and messages.
	Stdout, Stderr io.Writer
}

// do opens the tools, hands them to work, and closes them. private holds further files that no tool may see.
func (s Session) do(ctx context.Context, private []string, work func(context.Context, *toolbox) (int, error)) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	box, err := openToolbox(ctx, s, private, func() { cancel(tooling.ErrKilled) })
	if err != nil {
		return tooling.StatusFailed, err
	}
	status, err := work(ctx, box)
	box.stop(cancel)
	var signal tooling.Interrupted
	switch e := box.supervisor.Session.Killed(); {
	case e != nil:
		status, err = tooling.StatusKilled, nil
		fmt.Fprint(s.Stderr, supervisor.Killed(*e))
	case errors.As(err, &signal):
		status, err = 128+int(signal), nil
	case errors.Is(err, loop.ErrOutOfSteps):
		status = tooling.StatusOutOfTime
	case err != nil:
		status = tooling.StatusFailed
	}
	if status == tooling.StatusKilled || box.refused.Load() {
		fmt.Fprint(s.Stderr, supervisor.LogPlace(box.supervisor.Audit))
	}
	if closeErr := box.close(status); closeErr != nil {
		err = errors.Join(err, closeErr)
		if status != tooling.StatusKilled {
			status = tooling.StatusFailed
		}
	}
	return status, err
}

// Call makes one call, with no model, and prints the tool's output.
func (s Session) Call(ctx context.Context, tool string, arguments json.RawMessage) (int, error) {
	return s.do(ctx, nil, func(ctx context.Context, box *toolbox) (int, error) {
		result, err := box.Call(ctx, tooling.Call{Tool: tool, Arguments: arguments})
		if err != nil {
			return 0, err
		}
		_, err = io.WriteString(s.Stdout, result.Output)
		if result.Errors != "" {
			fmt.Fprintln(s.Stderr, strings.TrimSuffix(result.Errors, "\n"))
		}
		for _, note := range append(result.Notes, result.Refusal) {
			if note != "" {
				fmt.Fprintln(s.Stderr, "postern:", note)
			}
		}
		return result.Status, err
	})
}
