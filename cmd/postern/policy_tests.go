package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/review/cases"
	"postern/rules"
)

func testCommand() *cobra.Command {
	var strict bool
	command := &cobra.Command{
		Use:   "test [flags] PATH...",
		Short: "Run a policy's test blocks, and name the rules that none covers",
		Long: `Run a policy's test blocks, and name the rules that none covers. The paths together
are one policy. No packet is sent and no tool is run.

The exit status is 0 if every case passes, 1 if one fails or the policy has
mistakes, and 2 if it cannot be read.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, paths []string) error {
			policy, err := cli.Load(rules.Input{Paths: paths})
			if err != nil {
				return loadFailure(err)
			}
			result, err := cases.Run(command.Context(), policy)
			if err == nil {
				_, err = fmt.Print(result)
			}
			return answer(len(result.Failures) == 0 && (!strict || len(result.Untested) == 0), err)
		},
	}
	command.Flags().BoolVar(&strict, "strict", false, "also fail if a rule or a tool has no test")
	return command
}
