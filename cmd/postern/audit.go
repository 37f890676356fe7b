package main

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"aead.dev/minisign"
	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit"
	"postern/internal/audit/keys"
	"postern/internal/audit/report"
	"postern/internal/audit/show"
	"postern/internal/audit/verify"
)

func auditCommand() *cobra.Command {
	command := cli.Group("audit", "Read, verify and collect audit logs")
	command.AddCommand(auditShow(), auditVerify(), auditReport(), auditKeygen(), auditPull())
	return command
}

func logNamed(path string) string {
	if path == "-" {
		return "/dev/stdin"
	}
	return path
}

func logsNamed(paths []string) ([]string, error) {
	for i, path := range paths {
		paths[i] = logNamed(path)
	}
	logs, err := audit.Logs(paths, remark)
	return logs, cli.Failure(cli.StatusCannotRun, err)
}

func periodFlags(command *cobra.Command, q *show.Query) {
	flags := command.Flags()
	flags.StringSliceVar(&q.Sessions, "session", nil, "take only the session with this `id`, or of the client with this name, hardware address or address")
	flags.StringVar(&q.Since, "since", "", "take only records from this `time` in UTC, or from so long ago, such as 90m")
	flags.StringVar(&q.Until, "until", "", "take only records before this `time`")
}

func auditShow() *cobra.Command {
	var q show.Query
	var last uint
	o := show.Options{Last: -1, Notify: remark}
	command := &cobra.Command{
		Use:   "show [flags] PATH...",
		Short: "Print the records of logs, without verifying them",
		Long: `Print the records of logs, with their rotated files, without verifying them. A
path may be a folder of logs.

A record must match every filter. A filter may be repeated, or hold a list with
commas, and then any one value is enough.`,
		Example: `  postern audit show --verdict deny,kill --since 12h audit.jsonl
  postern audit show --follow --last 10 --name '*.example.com' audit.jsonl`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if o.Filter, err = q.Compile(time.Now()); err != nil {
				return err
			}
			if last > show.MaxLast {
				return fmt.Errorf("--last takes at most %d", show.MaxLast)
			} else if command.Flags().Changed("last") {
				o.Last = int(last)
			}
			logs, err := logsNamed(args)
			if err != nil {
				return err
			}
			return cli.Failure(cli.StatusCannotRun, show.Print(command.Context(), logs, os.Stdout, o))
		},
	}
	periodFlags(command, &q)
	flags := command.Flags()
	flags.StringSliceVar(&q.Verdicts, "verdict", nil, "take only this `verdict`: allow, ask, deny or kill")
	flags.StringSliceVar(&q.Kinds, "kind", nil, "take only this `kind`: session, dns, flow, http, tool, policy or checkpoint")
	flags.StringSliceVar(&q.Rules, "rule", nil, "take only the rule with this `name`")
	flags.StringSliceVar(&q.Reasons, "reason", nil, "take only this reason `code`")
	flags.StringSliceVar(&q.Tools, "tool", nil, "take only the tool with this `name`")
	flags.StringSliceVar(&q.Calls, "call", nil, "take only the tool call with this `id`, and its traffic")
	flags.StringSliceVar(&q.Names, "name", nil, "take only this `name`, in which * stands for anything")
	flags.StringSliceVar(&q.Addresses, "address", nil, "take only destinations in this address or `CIDR`")
	flags.StringSliceVar(&q.Sources, "source", nil, "take only senders in this address or `CIDR`")
	flags.UintSliceVar(&q.Ports, "port", nil, "take only this `port`")
	flags.UintVarP(&last, "last", "n", 0, "print only the last `N` of the matches so far")
	flags.BoolVarP(&o.Follow, "follow", "f", false, "go on printing what is added, across rotations")
	flags.BoolVar(&o.JSON, "json", false, "print the records as JSON Lines")
	return command
}

// proofFlags adds what verify and report are told of a log, and returns the function that reads them.
func proofFlags(command *cobra.Command) func() (verify.Options, error) {
	var o verify.Options
	trusted := keyFlag(command)
	flags := command.Flags()
	flags.Var((*cli.Word)(&o.Head), "head", "require the line with this `hash`, from ctl status or an earlier verify")
	flags.Uint64Var(&o.From, "from", 0, "let the records before this `number` be missing or unsigned")
	flags.BoolVar(&o.Strict, "strict", false, "fail unless a key or the head covers every record")
	return func() (_ verify.Options, err error) {
		o.Head = strings.ToLower(strings.TrimSpace(o.Head))
		if hash, err := hex.DecodeString(o.Head); flags.Changed("head") && (err != nil || len(hash) != 32) {
			return o, errors.New("--head takes 64 hexadecimal digits, as postern ctl status prints them")
		}
		o.Keys, err = trusted()
		return o, err
	}
}

func keyFlag(command *cobra.Command) func() ([]minisign.PublicKey, error) {
	texts := command.Flags().StringArray("key", nil, "trust this public `key`, or the one in this file; repeat it for several")
	return func() (trusted []minisign.PublicKey, _ error) {
		for _, text := range *texts {
			key, err := keys.Public(text)
			if err != nil {
				return nil, cli.Exit(cli.StatusCannotRun, fmt.Errorf("--key: %w", err))
			}
			trusted = append(trusted, key)
		}
		return trusted, nil
	}
}

const proofStatuses = "\n\nThe exit status is 0 if nothing is wrong, 1 if the log was altered, and 2 if the\ncheck could not run."

func auditVerify() *cobra.Command {
	command := &cobra.Command{
		Use:     "verify [flags] FILE",
		Short:   "Check that a log was not altered, and say what is proven",
		Long:    "Check that a log, with its rotated files, was not altered, and say what is proven." + proofStatuses,
		Example: "  postern audit verify --key lab.pub audit.jsonl",
		Args:    cobra.ExactArgs(1),
	}
	proof, asJSON := proofFlags(command), command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(_ *cobra.Command, args []string) error {
		options, err := proof()
		if err != nil {
			return err
		}
		result, err := verify.Log(logNamed(args[0]), options)
		switch {
		case err != nil:
		case *asJSON:
			text, _ := json.Marshal(result) // no field can fail
			_, err = fmt.Println(show.JSON(text))
		default:
			_, err = fmt.Print(result)
		}
		return answer(result.Fault == nil, err)
	}
	return command
}

func auditReport() *cobra.Command {
	var q show.Query
	command := &cobra.Command{
		Use:     "report [flags] PATH...",
		Short:   "Verify logs and sum them up, with what led to each kill",
		Long:    "Verify logs, with their rotated files, and sum them up, with what led to each kill.\nA path may be a folder of logs." + proofStatuses,
		Example: "  postern audit report --since 12h audit.jsonl\n  postern audit report --key lab.pub --html audit.jsonl > report.html",
		Args:    cobra.MinimumNArgs(1),
	}
	periodFlags(command, &q)
	proof, asHTML := proofFlags(command), command.Flags().Bool("html", false, "print one self-contained page")
	command.RunE = func(_ *cobra.Command, args []string) error {
		options, err := proof()
		if err != nil {
			return err
		}
		filter, err := q.Compile(time.Now())
		if err != nil {
			return err
		}
		logs, err := logsNamed(args)
		if err != nil {
			return err
		}
		if len(logs) > 1 && (options.Head != "" || options.From > 0) {
			return fmt.Errorf("--head and --from are about one log, and these are %d: name that one", len(logs))
		}
		r, err := report.Make(logs, options, filter)
		if err != nil {
			return answer(false, err)
		}
		if r.Records == 0 && r.Narrowing() != "" {
			remark("warning: " + r.Narrowing())
		}
		if !*asHTML {
			return answer(r.Weakest().Fault == nil, r.Text(os.Stdout))
		}
		if r.Weakest().Fault != nil { // the page is likely going to a file
			remark(r.Weakest().Verdict())
		}
		return answer(r.Weakest().Fault == nil, r.HTML(os.Stdout))
	}
	return command
}
