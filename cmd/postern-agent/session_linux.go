package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"postern/agent"
	"postern/cmd/internal/cli"
	"postern/internal/lang/tooling"
	"postern/internal/plain"
)

func runHelper() bool { return agent.RunHelper() }

func sessionCommands() []*cobra.Command {
	return []*cobra.Command{runCommand(), callCommand(), mcpCommand()}
}

const statuses = `121 if a call was refused, 122 if the kill switch ended the session,
124 if time or steps ran out, and 125 if postern failed.`

// inSession gives a command the flags of a session, and ends the session on a signal.
func inSession(command *cobra.Command, work func(context.Context, agent.Session, []string) (int, error)) *cobra.Command {
	s := agent.Session{Stdout: os.Stdout, Stderr: os.Stderr}
	cli.PolicyFlags(command, &s.Policy)
	ollamaFlag(command)
	cli.AuditFlags(command, &s.Audit, &s.AuditKey, &s.AuditSpool)
	command.Flags().StringVar(&s.Control, "control", "", cli.ControlUsage)
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		if s.Ollama, err = ollamaOf(command); err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(context.Background())
		defer cancel(nil)
		caught := make(chan os.Signal, 1)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		for _, number := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			if !signal.Ignored(number) {
				signal.Notify(caught, number)
			}
		}
		go func() {
			number, _ := (<-caught).(syscall.Signal)
			cancel(tooling.Interrupted(number))
		}()
		return cli.Exit(work(ctx, s, args))
	}
	return cli.Enforcing(command)
}

func runCommand() *cobra.Command {
	var task agent.Task
	var calling string
	command := inSession(&cobra.Command{
		Use:     "run [flags] TASK",
		Short:   "Let a model that Ollama serves work on a task with the policy's tools",
		Long:    "Let a model that Ollama serves work on a task with the policy's tools, and print its answer.\n\nThe exit status is 0 for an answer, " + strings.TrimPrefix(statuses, "121 if a call was refused, "),
		Example: `  postern-agent run --policy lab.hcl --scope 10.10.11.0/24 "audit 10.10.11.5"`,
		Args:    cobra.MinimumNArgs(1),
	}, func(ctx context.Context, s agent.Session, args []string) (int, error) {
		task.Text, task.Native = strings.TrimSpace(strings.Join(args, " ")), strings.EqualFold(calling, "native")
		switch {
		case !task.Native && !strings.EqualFold(calling, "schema"):
			return cli.StatusFailed, errors.New("--tool-calling takes schema or native")
		case task.Text == "":
			return cli.StatusFailed, errors.New("the task is empty: say what the model is to do")
		case task.MaxSteps < 0:
			return cli.StatusFailed, errors.New("--max-steps takes a number from 1 up")
		}
		return s.Run(ctx, task)
	})
	flags := command.Flags()
	flags.StringVar(&task.Model, "model", "", "use the model with this `name` (default: the policy's, or qwen2.5:7b)")
	flags.StringVar(&calling, "tool-calling", "schema", "`schema` constrains the model's replies; native uses Ollama's tool API")
	flags.BoolVar(&task.Plan, "plan", false, "have the model commit to its steps before it reads any output")
	flags.IntVar(&task.MaxSteps, "max-steps", 0, "end the run after this `number` of steps (default: the policy's, or 20)")
	flags.StringVar(&task.Transcript, "transcript", "", "add the conversation to this `file`")
	return command
}

func callCommand() *cobra.Command {
	return inSession(&cobra.Command{
		Use:   "call [flags] TOOL [JSON]",
		Short: "Make one guarded call, with no model",
		Long: "Make one guarded call, with no model, and print the tool's output. A JSON of - is read from\nstandard input.\n\n" +
			"The exit status is the tool's own, or " + statuses,
		Example: `  postern-agent call --policy lab.hcl nmap_scan '{"target": "10.10.11.5", "flags": ["-F"]}'`,
		Args:    cobra.RangeArgs(1, 2),
	}, func(ctx context.Context, s agent.Session, args []string) (status int, err error) {
		arguments := json.RawMessage(strings.Join(args[1:], ""))
		if string(arguments) == "-" {
			if arguments, err = io.ReadAll(io.LimitReader(plain.Reader(os.Stdin), 2*tooling.MaxArguments)); err != nil {
				return cli.StatusFailed, err
			}
		}
		return s.Call(ctx, args[0], arguments)
	})
}

func mcpCommand() *cobra.Command {
	return inSession(&cobra.Command{
		Use:   "mcp [flags]",
		Short: "Offer the guarded tools to an MCP client, over standard input and output",
		Args:  cobra.NoArgs,
	}, func(ctx context.Context, s agent.Session, _ []string) (int, error) { return s.ServeMCP(ctx, os.Stdin) })
}
