package supervisor

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"postern/internal/audit"
	"postern/internal/operator/control"
	"postern/internal/reason"
	"postern/rules"
)

// An overview has the newest flows and the oldest questions.
const (
	maxFlowsShown   = 2000
	maxPendingShown = 200
)

// Overview is all that the console shows.
func (s *Supervisor) Overview() *control.Overview {
	o := &control.Overview{Now: time.Now(), Status: s.Status(), Sessions: s.Sessions(), Flows: s.Flows(), Pending: s.Pending()}
	o.Flows, o.Pending = o.Flows[max(0, len(o.Flows)-maxFlowsShown):], o.Pending[:min(len(o.Pending), maxPendingShown)]
	o.Approvals = s.Approvals()
	past, policy := s.history.Snapshot(o.Now), s.Session.Policy()
	o.Plots, o.Refusals, o.Forgotten = past.Plots, describeRecords(past.Refusals, policy), past.Forgotten
	for _, f := range past.Top {
		f.Method, f.Path = "", ""
		d := describeRecord(f.Record, policy)
		if f.SeveralPorts {
			d.Subject += " and other ports"
		}
		o.Top = append(o.Top, d)
	}
	for _, k := range past.Kills {
		o.Kills = append(o.Kills, control.Kill{Decision: describeRecord(k.Record, policy), Audit: o.Status.Audit, Before: describeRecords(k.Before, policy)})
	}
	return o
}

// describeRecords folds the records that read alike, such as a name's A and AAAA lookups, into the first.
func describeRecords(records []audit.Record, policy *rules.Policy) (list []control.Decision) {
	for _, r := range records {
		d := describeRecord(r, policy)
		if i := slices.IndexFunc(list, func(e control.Decision) bool {
			return e.Subject == d.Subject && e.Session == d.Session && e.Verdict == d.Verdict && e.Rule == d.Rule && e.Reason == d.Reason
		}); i >= 0 {
			list[i].Count += d.Count
		} else {
			list = append(list, d)
		}
	}
	return list
}

func describeRecord(r audit.Record, policy *rules.Policy) control.Decision {
	d := control.Decision{
		Seq: r.Seq, Time: r.Time, Session: r.Session, Source: r.Source, Verdict: r.Verdict, DryRun: r.DryRun, Rule: r.Rule,
		Position: policy.Position(r.Rule), Reason: r.Reason, Why: why(r.Reason), Detail: r.Detail, Count: r.Count,
	}
	if r.Name != "" {
		d.Address = r.Address
	}
	d.Subject, d.Target = subject(r.Decision)
	if _, err := rules.ParseTarget(d.Target); err != nil || r.Inbound {
		d.Target = ""
	}
	return d
}

func why(code string) string { return cmp.Or(reason.Sentence(rules.Reason(code)), code) }

func subject(d audit.Decision) (words, target string) {
	host := d.Name
	if host == "" && d.Address != (netip.Addr{}) {
		host = d.Address.String()
	}
	switch {
	case d.Kind == audit.Tool:
		return "a call of " + cmp.Or(d.Tool, "a tool"), ""
	case d.Kind == audit.Session:
		return "the session", ""
	case host == "" && d.Kind == audit.DNS:
		return "lookups", ""
	case host == "":
		return "traffic", ""
	case d.Kind == audit.DNS:
		return "lookup of " + host, "dns://" + host
	}
	target = host
	if d.Port != 0 {
		target = net.JoinHostPort(host, strconv.Itoa(int(d.Port)))
	}
	switch {
	case d.Method != "" && d.Path != "":
		// A record does not say whether there was TLS, and no rule depends on that.
		scheme := " http://"
		if d.Port == 443 {
			scheme = " https://"
		}
		return d.Method + " " + target + d.Path, d.Method + scheme + target + d.Path
	case d.Protocol != "" && d.Protocol != "tcp":
		target = d.Protocol + "://" + target
	}
	if d.Inbound {
		return target + ", from " + d.Source.String(), target
	}
	return target, target
}
