// Command postern lets only what a policy allows leave an AI agent's machine.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// The exit statuses of every command but run.
const (
	statusNo        = 1
	statusCannotRun = 2
)

// exit is an error that sets the exit status. Its err may be nil if all has been said.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint(e.err) }

// failure gives an error its exit status.
func failure(status int, err error) error {
	if err != nil {
		return exit{status, err}
	}
	return nil
}

// group makes a command that only holds others.
func group(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return errors.New("a subcommand is missing") },
	}
}

func main() {
	if !runHelper() {
		os.Exit(execute())
	}
}

func execute() int {
	root := &cobra.Command{
		Use:           "postern",
		Short:         "Let only what a policy allows leave an AI agent's machine",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(append(platformCommands(), policyCommand(), versionCommand())...)
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	var e exit
	if !errors.As(err, &e) {
		e = exit{statusCannotRun, fmt.Errorf("%w\nSee '%s --help'", err, command.CommandPath())}
		if command.Name() == "run" || command.Name() == "serve" {
			e.status = statusRunFailed
		}
	}
	if e.err != nil {
		fmt.Fprintln(os.Stderr, "postern:", e.err)
	}
	return e.status
}

// statusRunFailed keeps postern's own failures apart from a wrapped command's.
const statusRunFailed = 125

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			if build, ok := debug.ReadBuildInfo(); ok {
				fmt.Println("postern", build.Main.Version, build.GoVersion)
			}
		},
	}
}
