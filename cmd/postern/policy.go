package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/internal/cli"
	"postern/internal/explain"
	"postern/internal/plain"
	"postern/rules"
)

func policyFlags(command *cobra.Command, in *rules.Input) {
	cli.PolicyFlags(command, in)
	command.Flags().StringArrayVar(&in.Allow, "allow", nil, "also allow this `target`: example.com, '*.example.com:8443', 10.0.0.0/24, udp://10.0.0.5:123")
}

func policyCommand() *cobra.Command {
	command := cli.Group("policy", "Check a policy, or ask it about a target")
	command.AddCommand(checkCommand(), testCommand(), explainCommand())
	return command
}

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check PATH...",
		Short: "Report the mistakes in a policy; the paths together are one policy",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error {
			policy, err := rules.Load(rules.Input{Paths: paths})
			if errors.As(err, new(*fs.PathError)) {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			if err != nil {
				fmt.Println(err)
				return cli.Exit(cli.StatusNo, nil)
			}
			fmt.Printf("ok: %s in %s\n", plain.Count(policy.Len(), "rule"), plain.Count(len(policy.Files()), "file"))
			return nil
		},
	}
}

func explainCommand() *cobra.Command {
	var in rules.Input
	var question explain.Question
	var asJSON bool
	command := &cobra.Command{
		Use:   "explain [flags] TARGET",
		Short: "Say what a policy does with a target, and why",
		Long: `Say what a policy does with a target, and why. No packet is sent.

A TARGET is host:port, udp://host:port, icmp://address, dns://name, a URL, or
"POST https://host/path". The exit status is 0 if it is allowed, and 1 if not.`,
		Example: "  postern policy explain --policy lab.hcl pay.example.com:443",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if in.Paths == nil && in.Allow == nil {
				return errors.New("no policy to ask: name one with --policy")
			}
			policy, err := rules.Load(in)
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			question.Target = strings.Join(args, " ")
			answer, err := explain.Ask(policy, question)
			if err == nil && asJSON {
				err = json.NewEncoder(os.Stdout).Encode(answer)
			} else if err == nil {
				fmt.Print(answer)
			}
			switch {
			case err != nil:
				return cli.Exit(cli.StatusCannotRun, err)
			case answer.Verdict != rules.Allow.String():
				return cli.Exit(cli.StatusNo, nil)
			}
			return nil
		},
	}
	policyFlags(command, &in)
	command.Flags().StringVar(&question.Source, "source", "", "ask for the gateway client with this `address`")
	command.Flags().StringVar(&question.ResolvesTo, "resolves-to", "", "suppose that the target's name leads to this `address`")
	command.Flags().BoolVar(&asJSON, "json", false, "print the answer as JSON")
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
