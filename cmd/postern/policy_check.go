package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/review/lint"
)

func checkCommand() *cobra.Command {
	var format string
	var strict bool
	command := &cobra.Command{
		Use:   "check [flags] PATH...",
		Short: "Report a policy's mistakes, and what is wider or weaker than it looks",
		Long: `Report a policy's mistakes, and what is wider or weaker than it looks. The paths
together are one policy. No secret is read, nothing is run and no packet is sent.

To accept a finding, write above or beside its line:  # postern:ignore ID REASON

The exit status is 0 if there is no error, 1 if there is, and 2 if the policy
cannot be read.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error {
			if !slices.Contains([]string{"text", "json", "sarif"}, format) {
				return fmt.Errorf("--format %q is not text, json or sarif", format)
			}
			report, err := lint.Check(paths, remark)
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			passed := report.Count(lint.Error) == 0 && (!strict || report.Count(lint.Warning) == 0)
			switch format {
			case "json":
				err = report.WriteJSON(os.Stdout, passed)
			case "sarif":
				err = report.WriteSARIF(os.Stdout)
			default:
				err = report.WriteText(os.Stdout, passed)
			}
			return answer(passed, err)
		},
	}
	command.Flags().StringVar(&format, "format", "text", "write the findings as text, json or sarif")
	command.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return command
}
