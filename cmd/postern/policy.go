package main

import (
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/rules"
)

func policyFlags(command *cobra.Command, in *rules.Input) {
	cli.PolicyFlags(command, in)
	command.Flags().StringArrayVar(&in.Allow, "allow", nil, "also allow this `target`: example.com, '*.example.com:8443', 10.0.0.0/24, udp://10.0.0.5:123")
}

func policyCommand() *cobra.Command {
	command := cli.Group("policy", "Write, check, test and compare policies")
	command.AddCommand(checkCommand(), testCommand(), fmtCommand(), explainCommand(), diffCommand(), learnCommand(), importCommand(), exportCommand(), presetsCommand(), initCommand(), schemaCommand())
	return command
}

// answer gives the exit status of a command that says yes or no.
func answer(yes bool, err error) error {
	if err == nil && !yes {
		return cli.Exit(cli.StatusNo, nil)
	}
	return cli.Failure(cli.StatusCannotRun, err)
}

// loadFailure tells a policy with mistakes from one that cannot be read.
func loadFailure(err error) error {
	if errors.As(err, new(*fs.PathError)) {
		return cli.Exit(cli.StatusCannotRun, err)
	}
	return cli.Exit(cli.StatusNo, err)
}
