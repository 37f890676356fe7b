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
	"postern/internal/review/learn"
	"postern/internal/sandbox"
	"postern/internal/supervisor"
	"postern/internal/supervisor/wrap"
)

func runCommand() *cobra.Command {
	r := wrap.Run{Notify: remark}
	var learnTo string
	var failOnRefusal bool
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command, and let only what the policy allows leave",
		Long: `Run a command, and let only what the policy allows leave. With no policy, nothing does.

The exit status is the command's own, or 122 if the kill switch ended it, 125 if
postern failed, 126 if the command cannot be run and 127 if it was not found.`,
		Example: `  postern run --preset claude-code --ask -- claude
  postern run --allow example.com -- curl https://example.com
  postern run --policy lab.hcl --scope 10.10.11.0/24 -- nmap 10.10.11.5`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no command to run: write it after --")
			}
			r.Input.Learn = command.Flags().Changed("learn")
			if r.Input.Learn && learnTo == "" {
				return errors.New("--learn needs a file to write the policy to")
			}
			if r.Input.Learn && r.Input.Ask {
				return errors.New("--learn lets through what --ask would ask about: keep one")
			}
			r.Command = args
			return run(r, learnTo, failOnRefusal)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	policyFlags(command, &r.Input)
	flags.Var((*portList)(&r.HostPorts), "host-port", "make this port of the host's loopback appear on the command's")
	flags.Func("publish", "make a port of the command's loopback appear on the host's: `[HOST-PORT:]PORT`", func(text string) error {
		var ports portList
		outside, inside, two := strings.Cut(text, ":")
		if !two {
			inside = outside
		}
		if errors.Join(ports.Set(outside), ports.Set(inside)) != nil {
			return errors.New("write one port from 1 to 65535, or two as in 8080:3000, and repeat the flag for more")
		}
		r.Publish = append(r.Publish, wrap.Published{Host: ports[0], Inside: ports[1]})
		return nil
	})
	flags.BoolVar(&r.Input.Ask, "ask", false, "ask in this terminal about each TCP destination that no rule decides")
	flags.Var((*cli.Word)(&r.Remember), "remember", "make this `file` part of the policy, and add to it what is allowed for always")
	flags.BoolVar(&r.Repository, "repository", false, "share the git repository around the working directory, and your name and e-mail")
	flags.BoolVar(&r.SSHAgent, "ssh-agent", false, "lend the command your SSH agent")
	flags.StringArrayVar(&r.Hide, "hide", nil, "make the files that match this `pattern` appear empty")
	flags.Var((*cli.Word)(&r.Home), "home", "keep the command's private home in this `folder`")
	flags.StringArrayVar(&r.Taints, "taint", nil, "start with the taint of this `name`, as for a private working directory")
	flags.BoolVar(&failOnRefusal, "fail-on-refusal", false, "exit with 121 if the command succeeds although something that it tried matched no rule")
	flags.StringArrayVar(&r.Read, "read", nil, "let the command read this `path`")
	flags.StringArrayVar(&r.Write, "write", nil, "let the command read and change this `path`")
	flags.StringArrayVar(&r.Env, "env", nil, "pass a variable on, or set it: `NAME[=VALUE]`")
	flags.StringVar(&learnTo, "learn", "", "let public destinations through, and add rules that cover the run to this `file`")
	cli.AuditFlags(command, &r.Log.Path, &r.Log.Key, &r.Log.Spool)
	flags.StringVar(&r.Control, "control", "", cli.ControlUsage)
	return command
}

// statusRefused is for --fail-on-refusal.
const statusRefused = 121

func run(r wrap.Run, learnTo string, failOnRefusal bool) error {
	// A closed standard error must not replace the command's exit status.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var learning *learningRun
	r.Prepare = func(r *wrap.Run) (err error) {
		if r.Remember != "" {
			file, err := learn.OpenRemembered(r.Remember)
			if err != nil {
				return err
			}
			_ = file.Close()
			r.Input.Paths = append(r.Input.Paths, r.Remember)
		}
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
	if outcome.Lacking != nil && outcome.Status != 0 && outcome.Signal == 0 && outcome.Session.Killed() == nil {
		fmt.Fprint(os.Stderr, supervisor.Lacking(outcome.Lacking()))
	}
	if failOnRefusal && outcome.Status == 0 && outcome.Session.Unmatched() {
		outcome.Status = statusRefused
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
