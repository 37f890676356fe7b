package main

import (
	"os"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit"
	"postern/internal/review/learn"
	"postern/rules"
)

func learnCommand() *cobra.Command {
	var in rules.Input
	command := &cobra.Command{
		Use:   "learn [flags] AUDIT...",
		Short: "Propose the rules that would cover what audit logs show",
		Long: `Propose the rules that would cover what audit logs show, with tests, on standard output.

An AUDIT is a log, with its rotated files, or a folder of logs. With --policy, the
rules are additions to that policy, and go by its clients and groups. What a deny rule or a kill
stopped, and refused addresses that are not public, appear only as comments.`,
		Example: "  postern policy learn audit.jsonl --policy policy.hcl > additions.hcl",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, logs []string) error {
			return cli.Failure(cli.StatusCannotRun, learnFromLogs(in, logs))
		},
	}
	command.Flags().StringArrayVar(&in.Paths, "policy", nil, "propose only what the policy at this `path` lacks")
	return command
}

func learnFromLogs(in rules.Input, logs []string) error {
	base, err := cli.Load(in)
	if err != nil {
		return err
	}
	if logs, err = audit.Files(logs, remark); err != nil {
		return err
	}
	learner := learn.New(base)
	for _, path := range logs {
		if err := learner.Read(path, remark); err != nil {
			return err
		}
	}
	result, err := learner.Result()
	if err != nil {
		return err
	}
	if warning := result.Warning(); warning != "" {
		remark(warning)
	} else if result.Rules == 0 {
		remark("there is no rule to add")
	}
	_, err = os.Stdout.Write(result.Text)
	return err
}

// remark tells the user something beside a command's result.
func remark(text string) { cli.Remark(text) }
