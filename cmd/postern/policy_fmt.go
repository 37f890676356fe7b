package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/plain"
	"postern/internal/review/format"
)

func fmtCommand() *cobra.Command {
	var check bool
	command := &cobra.Command{
		Use:   "fmt [flags] PATH...",
		Short: "Indent and align policy files, and list those that changed",
		Long: `Indent and align policy files, and list those that changed. Comments, encoding,
line endings, mode and links are kept. If any file has a mistake of syntax, none
is written.

The exit status is 1 for such a mistake or, with --check, if a file would change,
and 2 if a file cannot be read or written.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error {
			changes, err := format.Plan(paths, remark)
			if err != nil {
				return loadFailure(err)
			}
			for _, change := range changes {
				if !check {
					if err := change.Save(); err != nil {
						return cli.Exit(cli.StatusCannotRun, err)
					}
				}
				fmt.Println(plain.Text(change.Path))
			}
			return answer(!check || changes == nil, nil)
		},
	}
	command.Flags().BoolVar(&check, "check", false, "write nothing, and fail if a file would change")
	return command
}
