package main

import (
	"os"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/lab/demo"
	"postern/internal/sandbox"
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
	return []*cobra.Command{cli.Enforcing(runCommand()), cli.Enforcing(serveCommand()), firewallCommand(), caCommand(), ctlCommand(), consoleCommand(), doctorCommand(), demoCommand()}
}

func demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Show, in a sealed lab, a poisoned banner failing to leak a secret",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return cli.Failure(cli.StatusNo, demo.Run(os.Stdout)) },
	}
	command.AddCommand(&cobra.Command{
		Use:       "agent [notes]",
		Hidden:    true,
		Args:      cobra.OnlyValidArgs,
		ValidArgs: []string{"notes"},
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return cli.Failure(cli.StatusNo, demo.NotesAgent(command.Context(), os.Stdout))
			}
			return cli.Failure(cli.StatusNo, demo.Agent(command.Context(), os.Stdout))
		},
	})
	return command
}
