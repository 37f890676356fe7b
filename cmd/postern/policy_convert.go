package main

import (
	"os"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/review/convert"
	"postern/rules"
)

func importCommand() *cobra.Command {
	var in convert.Import
	command := &cobra.Command{
		Use:   "import --from FORMAT FILE",
		Short: "Turn another tool's policy into HCL",
		Long: `Turn another tool's policy into HCL, on standard output. A FILE of - is standard input.

What postern cannot express is left out, and named on standard error.`,
		Example: "  postern policy import --from k8s network-policy.yaml > policy.hcl",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			in.Path = args[0]
			return printConverted(in.Do())
		},
	}
	flags := command.Flags()
	flags.StringVar(&in.Format, "from", "", "the file's `format`: k8s, tool-json, smokescreen, squid or srt")
	flags.StringVar(&in.Select, "select", "", "take the NetworkPolicy, smokescreen service or Squid ACL with this `name`")
	flags.BoolVar(&in.Deny, "deny", false, "take a Squid list as names to refuse")
	_ = command.MarkFlagRequired("from") // fails only for an unknown flag
	return command
}

func exportCommand() *cobra.Command {
	var out convert.Export
	command := &cobra.Command{
		Use:   "export --to FORMAT PATH...",
		Short: "Turn a policy's address rules into a NetworkPolicy or iptables rules",
		Long: `Turn a policy's address rules into a NetworkPolicy or iptables rules, on standard output.

What the format cannot express is left out, and named on standard error.`,
		Example: "  postern policy export --to k8s --pods app=agent policy.hcl",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error {
			policy, err := cli.Load(rules.Input{Paths: paths})
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			return printConverted(out.Do(policy))
		},
	}
	flags := command.Flags()
	flags.StringVar(&out.Format, "to", "", "the `format` to write: k8s, iptables or ip6tables")
	flags.StringVar(&out.Name, "name", "", "k8s: the NetworkPolicy's `name` (default postern)")
	flags.StringToStringVar(&out.Pods, "pods", nil, "k8s: select only the pods with this `LABEL=VALUE`")
	flags.StringVar(&out.Interface, "interface", "", "iptables: filter what a gateway forwards from the interface with this `name`")
	_ = command.MarkFlagRequired("to") // fails only for an unknown flag
	return command
}

func printConverted(result convert.Result, err error) error {
	if err == nil {
		for _, note := range result.Notes {
			remark(note)
		}
		_, err = os.Stdout.Write(result.Text)
	}
	return cli.Failure(cli.StatusCannotRun, err)
}
