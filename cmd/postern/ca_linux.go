package main

import (
	"os"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/supervisor/gateway"
)

func caCommand() *cobra.Command {
	var state string
	export := &cobra.Command{
		Use:   "export [--state DIR]",
		Short: "Print the certificate that clients of serve must trust",
		Long: `Print the certificate that clients of serve must trust, in PEM.

If there is no CA yet, this makes the one that serve will use. The key is never printed.`,
		Example: "  sudo postern ca export > postern.crt",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			authority, err := gateway.StoredAuthority(state)
			if err == nil {
				_, err = os.Stdout.Write(authority.Certificate())
			}
			return cli.Failure(cli.StatusNo, err)
		},
	}
	export.Flags().StringVar(&state, "state", "", "the `folder` that serve is given (default: /var/lib/postern for root, else under $XDG_STATE_HOME)")
	command := cli.Group("ca", "Work with the certificate authority that serve inspects TLS with")
	command.AddCommand(export)
	return command
}
