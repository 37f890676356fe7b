package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit/keys"
	"postern/internal/lang/tooling"
	"postern/internal/tool/knowledge"
	"postern/rules"
)

func knowledgeCommand() *cobra.Command {
	command := cli.Group("knowledge", "Make, check and search a signed snapshot of notes")
	command.AddCommand(knowledgeKeygen(), knowledgeBuild(), knowledgeVerify(), knowledgeSearch())
	return command
}

// snapshotChoice is how verify and search are told which snapshot to open, and whom to trust.
type snapshotChoice struct{ keys, policies []string }

func (c *snapshotChoice) addFlags(command *cobra.Command) {
	command.Flags().StringArrayVar(&c.keys, "key", nil, "trust this public `key`, or the one in this file")
	command.Flags().StringArrayVar(&c.policies, "policy", nil, "take the snapshot and the keys from the policy at this `path`")
	command.MarkFlagsOneRequired("key", "policy")
	command.MarkFlagsMutuallyExclusive("key", "policy")
}

// block returns the knowledge block that the flags stand for, and the arguments that it did not use.
func (c *snapshotChoice) block(args []string) (*tooling.Knowledge, []string, error) {
	if c.policies != nil {
		policy, err := cli.Load(rules.Input{Paths: c.policies})
		if err != nil {
			return nil, nil, cli.Exit(cli.StatusCannotRun, err)
		}
		if policy.Tooling().Knowledge == nil {
			return nil, nil, cli.Exit(cli.StatusCannotRun, errors.New("the policy has no knowledge block: add one, or use --key"))
		}
		k := *policy.Tooling().Knowledge
		return &k, args, nil
	}
	if len(args) == 0 {
		return nil, nil, errors.New("name the snapshot")
	}
	k := &tooling.Knowledge{Snapshot: args[0], MaxResults: 5}
	for _, text := range c.keys {
		key, err := keys.Public(text)
		if err != nil {
			return nil, nil, cli.Exit(cli.StatusCannotRun, err)
		}
		k.PublicKeys = append(k.PublicKeys, key.String())
	}
	return k, args[1:], nil
}

func knowledgeVerify() *cobra.Command {
	var choice snapshotChoice
	command := &cobra.Command{
		Use:   "verify (--key KEY SNAPSHOT | --policy PATH [SNAPSHOT])",
		Short: "Check that a trusted key signed a snapshot, and that it opens",
		Long: `Check that a trusted key signed a snapshot, and that it opens.

The exit status is 0 if so, 1 if it is not trusted, and 2 if the check could not run.`,
		Example: "  postern-agent knowledge verify --key lab.pub lab.knowledge",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			k, rest, err := choice.block(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				k.Snapshot = rest[0]
			}
			store, err := knowledge.Serve(command.Context(), k, nil)
			if errors.Is(err, knowledge.ErrUntrusted) {
				return cli.Exit(cli.StatusNo, err)
			} else if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			defer store.Close()
			fmt.Println("ok:", store)
			return nil
		},
	}
	choice.addFlags(command)
	return command
}

func knowledgeSearch() *cobra.Command {
	var choice snapshotChoice
	var results int
	command := &cobra.Command{
		Use:   "search (--key KEY SNAPSHOT | --policy PATH) WORD...",
		Short: "Search a snapshot as a model would",
		Long: `Search a snapshot as a model would.

The exit status is 0 if a note matches, 1 if none does, and 2 if the search could not run.`,
		Example: "  postern-agent knowledge search --key lab.pub lab.knowledge smb signing",
		RunE: func(command *cobra.Command, args []string) error {
			k, words, err := choice.block(args)
			if err != nil {
				return err
			}
			if command.Flags().Changed("max-results") {
				k.MaxResults = results
			}
			embedder, err := embedderOf(command)
			if err != nil {
				return err
			}
			store, err := knowledge.Serve(command.Context(), k, embedder)
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			defer store.Close()
			hits, err := store.Search(command.Context(), strings.Join(words, " "))
			switch {
			case err != nil:
				return cli.Exit(cli.StatusCannotRun, err)
			case hits == knowledge.NoHits:
				fmt.Fprint(os.Stderr, hits)
				return cli.Exit(cli.StatusNo, nil)
			}
			fmt.Print(hits)
			return nil
		},
	}
	choice.addFlags(command)
	ollamaFlag(command)
	command.Flags().IntVar(&results, "max-results", 0, "show at most this `number` of passages (default: the policy's, or 5)")
	return command
}
