package main

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"text/tabwriter"
	"time"

	"postern/internal/operator/control"
	"postern/internal/plain"
)

func destination(p control.Pending) []string {
	address, _ := p.Address.MarshalText() // empty if there is none
	return []string{p.ID, p.Session, p.Protocol, p.Name, string(address), fmt.Sprint(p.Port), p.Rule}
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
		if s.Monitor {
			row("MONITORING", "every client: whatever lacks only a rule is let through")
		} else if s.Monitored != nil {
			row("MONITORING", strings.Join(s.Monitored, ", ")+": whatever lacks only a rule is let through")
		}
		if s.Degraded != "" {
			row("shared state", "DEGRADED: "+s.Degraded)
		} else if s.Shared {
			row("shared state", "in sync")
		}
		row("mode", strings.Join(append([]string{s.Mode}, s.Interfaces...), " "))
		row("started", fmt.Sprint(s.Started.Format(time.RFC3339), ", as process ", s.PID))
		row("policy", fmt.Sprintf("%s from %s, loaded %s", plain.Count(s.Rules, "rule"), cmp.Or(strings.Join(s.PolicyFiles, " "), "flags"), s.PolicyLoaded.Format(time.RFC3339)))
		row("policy hash", s.PolicyHash)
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
		row("ID", "STATE", "MAC", "ADDRESSES", "FLOWS", "KILLED BY", "TAINTS")
		for _, s := range reply.Sessions {
			if s.Monitored && s.State == "active" {
				s.State = "MONITORED"
			}
			var taints []string
			for _, t := range s.Taints {
				taints = append(taints, fmt.Sprintf("%s (%s, %s)", t.Name, t.Rule, t.Time.Format(time.RFC3339)))
			}
			row(s.ID, s.State, s.MAC, strings.Trim(fmt.Sprint(s.Addresses), "[]"), fmt.Sprint(s.Flows), s.Rule, strings.Join(taints, ", "))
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
		row("ID", "SESSION", "PROTOCOL", "NAME", "ADDRESS", "PORT", "RULE", "FLOWS", "TIME LEFT", "REQUEST")
		for _, p := range reply.Pending {
			row(append(destination(p), fmt.Sprint(p.Count), time.Until(p.Expires).Round(time.Second).String(), p.Request())...)
		}
	case "approvals":
		row("ID", "SESSION", "PROTOCOL", "NAME", "ADDRESS", "PORT", "RULE", "REQUEST")
		for _, p := range reply.Pending {
			row(append(destination(p), p.Request())...)
		}
	case "withdraw":
		row("withdrawn; " + plain.Count(reply.Revoked, "flow") + " reset")
	case "always":
		fmt.Fprintf(table, "# approved %s, and remembered as\n%s", reply.Pending[0].ID, reply.Pending[0].AsRule)
	case "approve":
		fmt.Fprintf(table, "# approved %s; to allow it always, add this to the policy\n%s", reply.Pending[0].ID, reply.Pending[0].AsRule)
	case "reject":
		row("rejected " + id)
	case "untaint":
		row("untainted " + id)
	case "kill":
		row("killed " + id)
	default:
		row("released " + id)
	}
	return table.Flush()
}
