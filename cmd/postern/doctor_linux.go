package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/lab/doctor"
	"postern/internal/lab/selftest"
	"postern/internal/net/packet"
	"postern/rules"
)

func doctorCommand() *cobra.Command {
	var containment bool
	var allow, interfaces []string
	var marks packet.Marks
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run postern, and say how to fix what is missing",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			switch {
			case containment && interfaces != nil:
				return errors.New("the self-test has a lab of its own: leave out --interface, or --selftest")
			case marks != 0 && interfaces == nil:
				return errors.New("--mark-mask is for a gateway: add --interface")
			case containment:
				return testContainment(allow)
			case allow != nil:
				return errors.New("--allow is for the self-test: add --selftest")
			case interfaces != nil:
				if !doctor.ExamineSegment(command.Context(), os.Stdout, interfaces, marks) {
					return cli.Exit(cli.StatusNo, errors.New("this machine is not fit to be that gateway yet"))
				}
			case !doctor.Examine(os.Stdout):
				return cli.Exit(cli.StatusNo, errors.New("this machine cannot run commands under postern yet"))
			}
			return nil
		},
	}
	command.Flags().BoolVar(&containment, "selftest", false, "try the known ways round the filter, in a sealed lab")
	command.Flags().StringArrayVar(&allow, "allow", nil, "allow this `target` in the self-test's lab, to see cases fail")
	command.Flags().StringArrayVar(&interfaces, "interface", nil, "check what a gateway on the interface with this `name` needs, in place of what run does")
	command.Flags().Var(&marks, "mark-mask", "the bits that serve will be given")
	command.AddCommand(probeCommand())
	return command
}

func testContainment(allow []string) error {
	if _, err := rules.Load(rules.Input{Allow: allow}); err != nil {
		return err
	}
	if held, err := selftest.Run(os.Stdout, allow); !held {
		return cli.Exit(cli.StatusNo, err)
	}
	return nil
}

func probeCommand() *cobra.Command {
	var nested bool
	command := &cobra.Command{
		Use:    "probe",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return cli.Failure(cli.StatusNo, selftest.Probe(os.Stdin, os.Stdout, nested))
		},
	}
	command.Flags().BoolVar(&nested, "nested", false, "")
	return command
}
