package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/lang/preset"
	"postern/internal/review/starter"
)

func presetsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "presets [NAME]",
		Short: "List the presets, or print one",
		Long: `List the presets, or print one. A preset is a policy that comes with postern, and
follows its vendor from release to release. To pin one, print it into a file.`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: preset.Names(),
		RunE: func(_ *cobra.Command, names []string) error {
			if len(names) == 1 {
				text, err := preset.Text(names[0])
				if err == nil {
					_, err = os.Stdout.Write(text)
				}
				return cli.Failure(cli.StatusCannotRun, err)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			for _, name := range preset.Names() {
				text, _ := preset.Text(name) // it is listed
				purpose, _, _ := strings.Cut(string(text), "\n")
				fmt.Fprintf(table, "%s\t%s\n", name, strings.TrimPrefix(purpose, "# "))
			}
			return cli.Failure(cli.StatusCannotRun, table.Flush())
		},
	}
}

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [PRESET]...",
		Short: "Write a first policy for this machine",
		Long: `Write a first policy for this machine to standard output: the presets, a lasting
home, and downloads for each package manager that is installed. It runs those to
learn their servers, outside the working directory, and copies no credential.`,
		Example:   "  postern policy init claude-code github > ~/agent.hcl",
		ValidArgs: preset.Names(),
		RunE: func(command *cobra.Command, names []string) error {
			text, err := starter.Write(command.Context(), names, remark)
			if err == nil {
				_, err = os.Stdout.Write(text)
			}
			return cli.Failure(cli.StatusCannotRun, err)
		},
	}
}
