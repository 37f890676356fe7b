package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit/show"
	"postern/internal/operator/control"
)

const findUsage = "the supervisor's control `socket` (default: that of serve, and then those of your other supervisors)"

func ctlCommand() *cobra.Command {
	command := cli.Group("ctl", "Query or steer a running serve or run")
	var path string
	var asJSON, always bool
	command.PersistentFlags().StringVar(&path, "control", "", findUsage)
	command.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	for _, sub := range [][2]string{
		{"status", "Say what is in force, and whether all is well"},
		{"sessions", "List the clients"},
		{"flows", "List the live flows"},
		{"reload", "Read the policy again, and reset the flows that it revokes"},
		{"kill ID", "Trip a session's kill switch, or reset one flow"},
		{"release ID", "Let a quarantined client work again"},
		{"untaint ID", "Clear a session's taints"},
		{"pending", "List the flows that an ask rule holds"},
		{"approve ID", "Let held flows through for the rest of their session, and print a rule that would always"},
		{"reject ID", "Refuse held flows"},
		{"approvals", "List the approvals that hold"},
		{"withdraw ID", "Take an approval back, and reset the flows that rest on it"},
	} {
		one := &cobra.Command{
			Use:   sub[0],
			Short: sub[1],
			Args:  cobra.ExactArgs(strings.Count(sub[0], " ")),
			RunE: func(called *cobra.Command, args []string) error {
				verb, id := called.Name(), strings.TrimSpace(strings.Join(args, ""))
				if always {
					verb = "always"
				}
				reply, err := callSupervisors(path, called.Flags().Changed("control"), verb, id)
				switch {
				case err != nil:
					return cli.Exit(cli.StatusCannotRun, err)
				case reply.Refusal != "":
					return cli.Exit(cli.StatusNo, errors.New(reply.Refusal))
				case asJSON:
					var text []byte
					if text, err = replyJSON(verb, id, reply); err == nil {
						_, err = fmt.Println(show.JSON(text))
					}
				default:
					err = printText(os.Stdout, verb, id, reply)
				}
				return cli.Failure(cli.StatusCannotRun, err)
			},
		}
		if one.Name() == "approve" {
			one.Flags().BoolVar(&always, "always", false, "also add that rule to the run's --remember file")
		}
		command.AddCommand(one)
	}
	return command
}

// callSupervisors lists the questions and approvals of all the supervisors that it finds, and tries an ID at each.
func callSupervisors(path string, named bool, verb, id string) (reply control.Reply, err error) {
	if !named && id == "" && verb != "pending" && verb != "approvals" {
		if path, err = control.FindOne(); err != nil {
			return reply, err
		}
		named = true
	}
	if named {
		return control.Call(path, verb, id)
	}
	for i, socket := range control.Find(true) {
		one, err := control.Call(socket, verb, id)
		switch {
		case i == 0 && err != nil, id != "" && err == nil && one.Refusal == "":
			return one, err
		case i == 0, len(one.Pending) > 0 && one.Refusal != "": // which knows the ID
			reply = one
		default:
			reply.Pending = append(reply.Pending, one.Pending...)
		}
	}
	return reply, nil
}

func replyJSON(command, id string, reply control.Reply) ([]byte, error) {
	switch command {
	case "status":
		return json.Marshal(reply.Status)
	case "sessions":
		return json.Marshal(append([]control.Session{}, reply.Sessions...))
	case "flows":
		return json.Marshal(append([]control.Flow{}, reply.Flows...))
	case "pending", "approvals":
		return json.Marshal(append([]control.Pending{}, reply.Pending...))
	case "approve", "always", "reject":
		return json.Marshal(reply.Pending[0])
	case "reload", "withdraw":
		return json.Marshal(map[string]int{"revoked": reply.Revoked})
	default:
		return json.Marshal(map[string]string{"id": id})
	}
}
