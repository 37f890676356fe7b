package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/review/explain"
	"postern/rules"
)

func explainCommand() *cobra.Command {
	var in rules.Input
	var question explain.Question
	var asJSON bool
	var tainted []string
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
			policy, err := cli.Load(in)
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			question.Target, question.Tainted = strings.Join(args, " "), strings.Join(tainted, ",")
			said, err := explain.For(policy).Explain(question)
			if err == nil && asJSON {
				err = json.NewEncoder(os.Stdout).Encode(said)
			} else if err == nil {
				_, err = fmt.Print(said)
			}
			return answer(said.Verdict == rules.Allow.String(), err)
		},
	}
	policyFlags(command, &in)
	command.Flags().StringVar(&question.Source, "source", "", "ask for the gateway client with this `address`")
	command.Flags().Var((*cli.Word)(&question.Client), "client", "ask for the client block with this `name`")
	command.Flags().Var((*cli.Word)(&question.At), "at", "ask about this `time`, such as 2027-01-31T18:00:00Z (default: now)")
	command.Flags().StringVar(&question.ResolvesTo, "resolves-to", "", "suppose that the target's name leads to this `address`")
	command.Flags().StringArrayVar(&tainted, "tainted", nil, "ask for a session with the taint of this `name`")
	command.Flags().BoolVar(&asJSON, "json", false, "print the answer as JSON")
	return command
}
