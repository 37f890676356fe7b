package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/operator/console"
	"postern/internal/operator/control"
	"postern/internal/plain"
)

func consoleCommand() *cobra.Command {
	var socket, listen string
	command := &cobra.Command{
		Use:   "console",
		Short: "Show a running serve or run in a browser",
		Long: `Show a running serve or run in a browser.

It prints a link, and serves until it is interrupted. The link holds a token with
which anyone on this machine can approve, kill and release: keep it from agents.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			if !command.Flags().Changed("control") {
				found, err := control.FindOne()
				if err != nil {
					return cli.Exit(cli.StatusCannotRun, err)
				}
				socket = found
			}
			c, err := console.Listen(listen, socket)
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			fmt.Println(c.Link())
			return cli.Failure(cli.StatusCannotRun, c.Serve(ctx, func(news string) { fmt.Fprintln(os.Stderr, "postern:", plain.Text(news)) }))
		},
	}
	command.Flags().StringVar(&socket, "control", "", findUsage)
	command.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "serve the page at this loopback `address`; port 0 is any free one")
	return command
}
