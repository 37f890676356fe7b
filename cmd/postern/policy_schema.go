package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/lang/schema"
)

func schemaCommand() *cobra.Command {
	var format string
	command := &cobra.Command{
		Use:     "schema",
		Short:   "Print the policy language, for editors",
		Example: "  postern policy schema --format snippets > .vscode/postern.code-snippets",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			out := json.NewEncoder(os.Stdout)
			out.SetIndent("", "  ")
			switch strings.ToLower(format) {
			case "json":
				root := schema.Policy.JSON()
				root.Dialect = "https://json-schema.org/draft/2020-12/schema"
				return cli.Failure(cli.StatusCannotRun, out.Encode(root))
			case "snippets":
				return cli.Failure(cli.StatusCannotRun, out.Encode(schema.Policy.Snippets()))
			}
			return fmt.Errorf("--format %q is not json or snippets", format)
		},
	}
	command.Flags().StringVar(&format, "format", "json", "print a JSON Schema (json), or completions (snippets): a `format`")
	return command
}
