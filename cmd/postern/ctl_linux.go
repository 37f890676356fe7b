package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/audit/show"
	"postern/internal/operator/control"
	"postern/internal/plain"
)

func ctlCommand() *cobra.Command {
	command := cli.Group("ctl", "Query or steer a running serve, or a run with --control")
	var path string
	var asJSON bool
	command.PersistentFlags().StringVar(&path, "control", control.DefaultSocket(), "the supervisor's control `socket`")
	command.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	for _, sub := range [][2]string{
		{"status", "Say what is in force, and whether all is well"},
		{"sessions", "List the clients"},
		{"flows", "List the live flows"},
		{"reload", "Read the policy again, and reset the flows that it revokes"},
		{"kill ID", "Trip a session's kill switch, or reset one flow"},
		{"release ID", "Let a quarantined client work again"},
		{"pending", "List the flows that an ask rule holds"},
		{"approve ID", "Let held flows through for the rest of their session, and print a rule that would always"},
		{"reject ID", "Refuse held flows"},
	} {
		command.AddCommand(&cobra.Command{
			Use:   sub[0],
			Short: sub[1],
			Args:  cobra.ExactArgs(strings.Count(sub[0], " ")),
			RunE: func(called *cobra.Command, args []string) error {
				id := strings.TrimSpace(strings.Join(args, ""))
				reply, err := control.Call(path, called.Name(), id)
				switch {
				case err != nil:
					return cli.Exit(cli.StatusCannotRun, err)
				case reply.Refusal != "":
					return cli.Exit(cli.StatusNo, errors.New(reply.Refusal))
				case asJSON:
					var text []byte
					if text, err = replyJSON(called.Name(), id, reply); err == nil {
						_, err = fmt.Println(show.JSON(text))
					}
				default:
					err = printText(os.Stdout, called.Name(), id, reply)
				}
				return cli.Failure(cli.StatusCannotRun, err)
			},
		})
	}
	return command
}

func replyJSON(command, id string, reply control.Reply) ([]byte, error) {
	switch command {
	case "status":
		return json.Marshal(reply.Status)
	case "sessions":
		return json.Marshal(append([]control.Session{}, reply.Sessions...))
	case "flows":
		return json.Marshal(append([]control.Flow{}, reply.Flows...))
	case "pending":
		return json.Marshal(append([]control.Pending{}, reply.Pending...))
	case "approve", "reject":
		return json.Marshal(reply.Pending[0])
	case "reload":
		return json.Marshal(map[string]int{"revoked": reply.Revoked})
	default:
		return json.Marshal(map[string]string{"id": id})
	}
}

func printText(out io.Writer, command, id string, reply control.Reply) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = plain.Text(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	switch s := reply.Status; command {
	case "status":
		row("state", cmp.Or(s.Problem, "ready"))
		row("mode", strings.Join(append([]string{s.Mode}, s.Interfaces...), " "))
		row("started", fmt.Sprint(s.Started.Format(time.RFC3339), ", as process ", s.PID))
		row("policy", fmt.Sprintf("%s from %s, loaded %s", plain.Count(s.Rules, "rule"), cmp.Or(strings.Join(s.PolicyFiles, " "), "flags"), s.PolicyLoaded.Format(time.RFC3339)))
		if s.ReloadError != "" {
			row("last reload", "failed: "+s.ReloadError)
		}
		row("sessions", fmt.Sprintf("%d, of which %d quarantined", s.Sessions, s.Quarantined))
		row("flows", fmt.Sprint(s.Flows))
		if s.Pending > 0 {
			row("pending", fmt.Sprint(s.Pending))
		}
		row("audit log", s.Audit)
		row("audit head", fmt.Sprint(s.AuditHead, " at record ", s.AuditSeq))
	case "sessions":
		row("ID", "STATE", "MAC", "ADDRESSES", "FLOWS", "KILLED BY")
		for _, s := range reply.Sessions {
			row(s.ID, s.State, s.MAC, strings.Trim(fmt.Sprint(s.Addresses), "[]"), fmt.Sprint(s.Flows), s.Rule)
		}
	case "flows":
		row("ID", "PROTOCOL", "DESTINATION", "NAME", "RULE", "OUT", "IN", "AGE")
		for _, f := range reply.Flows {
			row(f.ID, f.Protocol, netip.AddrPortFrom(f.Address, f.Port).String(), f.Name, f.Rule,
				fmt.Sprint(f.BytesOut), fmt.Sprint(f.BytesIn), time.Since(f.Opened).Round(time.Second).String())
		}
	case "reload":
		row("reloaded; " + plain.Count(reply.Revoked, "flow") + " reset")
	case "pending":
		row("ID", "SESSION", "PROTOCOL", "NAME", "ADDRESS", "PORT", "RULE", "FLOWS", "TIME LEFT")
		for _, p := range reply.Pending {
			address, _ := p.Address.MarshalText() // empty if there is none
			row(p.ID, p.Session, p.Protocol, p.Name, string(address), fmt.Sprint(p.Port), p.Rule, fmt.Sprint(p.Count), time.Until(p.Expires).Round(time.Second).String())
		}
	case "approve":
		fmt.Fprintf(table, "# approved %s; to allow it always, add this to the policy\n%s", reply.Pending[0].ID, reply.Pending[0].AsRule)
	case "reject":
		row("rejected " + id)
	case "kill":
		row("killed " + id)
	default:
		row("released " + id)
	}
	return table.Flush()
}
