package main

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit"
	"postern/internal/review/diff"
	"postern/internal/review/diff/show"
	"postern/internal/review/replay"
	"postern/rules"
)

func diffCommand() *cobra.Command {
	var format string
	var logs, ownTexts []string
	var limit uint16
	command := &cobra.Command{
		Use:   "diff [flags] OLD NEW",
		Short: "Show what a change to a policy opens and closes",
		Long: `Show what a change to a policy opens and closes. Meaning is compared, not text.

OLD and NEW are each a file, a folder of *.hcl files, a pipe, or /dev/null for no
policy. The exit status is 1 if anything widens, or cannot be proven not to.`,
		Example: "  postern policy diff <(git show main:policy.hcl) policy.hcl",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, paths []string) error {
			write := map[string]func(*show.Page, io.Writer) error{
				"text": (*show.Page).Text, "json": (*show.Page).JSON, "markdown": (*show.Page).Markdown,
			}[strings.ToLower(format)]
			if write == nil {
				return fmt.Errorf("--format %q is not a format: use text, json or markdown", format)
			}
			var own []netip.Addr
			for _, text := range ownTexts {
				_, a, _ := rules.ParseHost(text)
				own = append(own, a)
				if !a.IsValid() {
					return fmt.Errorf("--own %q is not an address: write one such as 10.77.0.1", text)
				}
			}
			page, err := comparePolicies(paths, own, logs, int(limit))
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			return answer(!page.Widens, write(page, os.Stdout))
		},
	}
	flags := command.Flags()
	flags.StringVar(&format, "format", "text", "print the changes as text, json or markdown: a `format`")
	flags.StringArrayVar(&logs, "replay", nil, "also show which flows of this audit `log`, or folder of logs, would change")
	flags.StringArrayVar(&ownTexts, "own", nil, "suppose that the machine which enforces the policy has this `address`")
	flags.Uint16Var(&limit, "limit", 50, "show this `number` of changes of each kind, or with 0 all")
	return command
}

func comparePolicies(paths []string, own []netip.Addr, logs []string, limit int) (*show.Page, error) {
	before, err := cli.Load(rules.Input{Paths: paths[:1]})
	if err != nil {
		return nil, fmt.Errorf("the old policy: %w", err)
	}
	after, err := cli.Load(rules.Input{Paths: paths[1:]})
	if err != nil {
		return nil, fmt.Errorf("the new policy: %w", err)
	}
	report, err := diff.Compare(before, after, own...)
	var past *replay.Result
	if err == nil {
		logs, err = audit.Files(logs, remark)
	}
	if err == nil && logs != nil {
		past, err = replay.Run(before, after, own, logs)
	}
	if err != nil {
		return nil, err
	}
	return show.NewPage(report, past, limit), nil
}
