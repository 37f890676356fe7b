package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"postern/internal/demo"
	"postern/internal/doctor"
	"postern/internal/sandbox"
)

const (
	auditUsage   = "write the audit log to this `file` (default: a new one under $XDG_STATE_HOME/postern)"
	controlUsage = "answer postern ctl at this `socket`"
)

// runHelper does the work of a process that postern started from its own binary.
func runHelper() bool {
	if sandbox.IsInit() {
		sandbox.Init()
		return true
	}
	return false
}

func platformCommands() []*cobra.Command {
	return []*cobra.Command{runCommand(), serveCommand(), firewallCommand(), ctlCommand(), doctorCommand(), demoCommand()}
}

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run postern, and say how to fix what is missing",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if !doctor.Examine(os.Stdout) {
				return exit{statusNo, errors.New("this machine cannot run commands under postern yet")}
			}
			return nil
		},
	}
}

func demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Show, in a sealed lab, a poisoned banner failing to leak a secret",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return failure(statusNo, demo.Play(os.Stdout)) },
	}
	command.AddCommand(&cobra.Command{
		Use:    "agent",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return failure(statusNo, demo.Agent(command.Context(), os.Stdout))
		},
	})
	return command
}
