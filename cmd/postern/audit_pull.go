package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit/keys"
	"postern/internal/audit/pull"
	"postern/internal/plain"
)

func auditKeygen() *cobra.Command {
	return &cobra.Command{
		Use:     "keygen NAME",
		Short:   "Write a new key pair to NAME.key and NAME.pub, and print the public key",
		Example: "  postern audit keygen lab",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			name := strings.TrimSuffix(args[0], ".key")
			public, err := keys.Generate(name+".key", name+".pub", "")
			if err == nil {
				fmt.Fprintf(os.Stderr, "Wrote %s.key, for --audit-key, and %[1]s.pub. Keep a copy of the second where the lab cannot change it:\n", name)
				_, err = fmt.Println(public)
			}
			return cli.Failure(cli.StatusCannotRun, err)
		},
	}
}

func auditPull() *cobra.Command {
	command := &cobra.Command{
		Use:   "pull --key KEY SPOOL FOLDER",
		Short: "Verify the segments in a lab's spool, and add what is new to the logs in a folder",
		Long: `Verify the segments in a lab's spool, and add what is new to the logs in a folder.

The exit status is 0 if all is well, 1 if a segment is missing, forged or out of
place, and 2 if the pull could not run.`,
		Example: "  postern audit pull --key lab.pub /mnt/lab/spool /var/log/lab",
		Args:    cobra.ExactArgs(2),
	}
	trusted, remove := keyFlag(command), command.Flags().Bool("remove", false, "delete each segment from the spool once it is stored")
	_ = command.MarkFlagRequired("key") // it was just added
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		job := pull.Job{Spool: args[0], Into: args[1], Remove: *remove}
		if job.Keys, err = trusted(); err != nil {
			return err
		}
		result, err := job.Do()
		for _, log := range result.Grown {
			fmt.Println(log)
		}
		for _, problem := range result.Problems {
			fmt.Println("PROBLEM:", problem)
		}
		if err == nil {
			_, err = fmt.Printf("%s, %d known, %s\n", plain.Count(result.New, "new segment"), result.Known, plain.Count(result.ProblemCount, "problem"))
		}
		return answer(result.ProblemCount == 0, err)
	}
	return command
}
