package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/sandbox"
	"postern/internal/supervisor"
	"postern/internal/supervisor/wrap"
)

func runCommand() *cobra.Command {
	r := wrap.Run{Notify: remark}
	var learnTo string
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command, and let only what the policy allows leave",
		Long: `Run a command, and let only what the policy allows leave. With no policy, nothing does.

The exit status is the command's own, or 122 if the kill switch ended it, 125 if
postern failed, 126 if the command cannot be run and 127 if it was not found.`,
		Example: `  postern run --allow example.com -- curl https://example.com
  postern run --policy lab.hcl --scope 10.10.11.0/24 -- nmap 10.10.11.5`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no command to run: write it after --")
			}
			r.Input.Learn = command.Flags().Changed("learn")
			if r.Input.Learn && learnTo == "" {
				return errors.New("--learn needs a file to write the policy to")
			}
			r.Command = args
			return run(r, learnTo)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	policyFlags(command, &r.Input)
	flags.Var((*portList)(&r.HostPorts), "host-port", "make this port of the host's loopback appear on the command's")
	flags.Var((*portList)(&r.Publish), "publish", "make this port of the command's loopback appear on the host's")
	flags.StringArrayVar(&r.Read, "read", nil, "let the command read this `path`")
	flags.StringArrayVar(&r.Write, "write", nil, "let the command read and change this `path`")
	flags.StringArrayVar(&r.Env, "env", nil, "pass a variable on, or set it: `NAME[=VALUE]`")
	flags.StringVar(&learnTo, "learn", "", "let public destinations through, and add rules that cover the run to this `file`")
	cli.AuditFlags(command, &r.Log.Path, &r.Log.Key, &r.Log.Spool)
	flags.StringVar(&r.Control, "control", "", cli.ControlUsage)
	return command
}

func run(r wrap.Run, learnTo string) error {
	// A closed standard error must not replace the command's exit status.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var learning *learningRun
	r.Prepare = func(r *wrap.Run) (err error) {
		if r.Policy, err = supervisor.Load(r.Input, r.Notify); err != nil {
			return err
		}
		if names := r.Policy.ForAgentOnly(); len(names) > 0 {
			r.Notify("only postern-agent sees a model and its calls, so these trip nothing here: " + strings.Join(names, ", "))
		}
		if r.Input.Learn {
			learning, err = startLearning(r, learnTo)
		}
		return err
	}
	outcome, err := r.Do()
	if outcome.Session != nil {
		fmt.Fprint(os.Stderr, supervisor.Summary(outcome.Session, outcome.Audit))
	}
	if learning != nil {
		if unsaved := learning.finish(outcome); unsaved != nil {
			return cli.Exit(cli.StatusFailed, errors.Join(err, unsaved))
		}
	}
	if outcome.Signal != 0 {
		sandbox.Raise(outcome.Signal)
	}
	return cli.Exit(outcome.Status, err)
}

// portList is a flag that may be repeated.
type portList []uint16

func (l *portList) Type() string   { return "port" }
func (l *portList) String() string { return strings.Trim(fmt.Sprint([]uint16(*l)), "[]") }

func (l *portList) Set(text string) error {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || port == 0 {
		return errors.New("write one port from 1 to 65535, and repeat the flag for more")
	}
	*l = append(*l, uint16(port))
	return nil
}
