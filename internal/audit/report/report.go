// Package report sums a log up, for a terminal or as one page. Its memory must
// never grow with the log, and a log's text must never become markup.
package report

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/internal/audit"
	"postern/internal/audit/show"
	"postern/internal/audit/verify"
	"postern/internal/reason"
	"postern/rules"
)

const (
	// leadUp is how many of a session's records are kept for its kill, for each of the maxSessions that were last heard of.
	leadUp      = 25
	maxSessions = 512
	// maxKills is how many of the latest kills get a timeline.
	maxKills = 20
)

// Event is a record in words that are safe to show.
type Event struct {
	Seq                                   uint64
	Time                                  time.Time
	Verdict, Kind, Subject, Reason, Facts string
}

// Kill is a kill, with what its session did before.
type Kill struct {
	Event
	Session, Rule, Why string
	Before             []Event
	// Earlier counts the session's records before those.
	Earlier int
}

// trail is a session's latest records.
type trail struct {
	events []Event
	seen   int
}

// Report is a log's summary.
type Report struct {
	Name     string
	Check    verify.Result
	From, To time.Time
	Records  int64
	Verdicts
	Sessions, Out, In int64
	// Kills holds the latest, the newest first.
	Kills []Kill

	refused, allowed, tools, sessions, events table
	activity                                  activity
	trails                                    *simplelru.LRU[string, *trail]
}

// Make reads a log once, and verifies it on the way. An error means that there is no report.
func Make(path string, options verify.Options, filter show.Filter) (r *Report, err error) {
	r = &Report{Name: show.Text(filepath.Base(path))}
	r.trails, _ = simplelru.NewLRU[string, *trail](maxSessions, nil) // the size is positive
	checker := verify.New(path, options)
	for record := range checker.Read(audit.Lines(path, nil)) {
		if filter.Matches(record) {
			r.add(record)
		}
	}
	slices.Reverse(r.Kills)
	r.Check, err = checker.Finish()
	return r, err
}

func (r *Report) add(record audit.Record) {
	at := record.Time.UTC()
	r.Records++
	if r.Records == 1 || at.Before(r.From) {
		r.From = at
	}
	if r.Records == 1 || at.After(r.To) {
		r.To = at
	}
	e := Event{record.Seq, at, show.Text(record.Verdict), show.Text(string(record.Kind)), show.Subject(record), show.Text(record.Reason), show.Facts(record)}
	id, v := show.Text(record.Session), verdictsOf(record)
	r.Verdicts = r.plus(v)
	r.Out, r.In = sum(r.Out, record.BytesOut), sum(r.In, record.BytesIn)
	r.activity.add(at, v)
	if id != "" {
		r.sessions.add(rowKey{id}, v.All(), record.BytesOut, record.BytesIn)
	}
	r.tabulate(record, e, v)

	t, known := r.trails.Get(id)
	if !known {
		t = new(trail)
		r.trails.Add(id, t)
	}
	if v.Kill > 0 {
		why := cmp.Or(reason.Sentence(rules.Reason(record.Reason)), e.Reason)
		if record.Kind == audit.Tool && record.Detail != "" {
			why = show.Text(record.Detail)
		}
		r.Kills = append(r.Kills[max(0, len(r.Kills)+1-maxKills):], Kill{e, id, show.Text(record.Rule), why, slices.Clone(t.events), t.seen - len(t.events)})
	}
	t.seen++
	if len(t.events) == leadUp {
		t.events = slices.Delete(t.events, 0, 1)
	}
	t.events = append(t.events, e)
}

func (r *Report) tabulate(record audit.Record, e Event, v Verdicts) {
	rule := show.Text(record.Rule)
	switch {
	case record.Kind == audit.Tool && record.Verdict != "":
		r.tools.add(rowKey{show.Text(record.Tool), e.Verdict, e.Reason}, v.All(), 0, 0)
	case v.Deny > 0 || v.Kill > 0:
		r.refused.add(rowKey{cmp.Or(show.Destination(record), e.Kind), e.Reason, rule}, v.All(), 0, 0)
	case record.Verdict == "allow" && record.Kind != audit.DNS:
		r.allowed.add(rowKey{cmp.Or(show.Destination(record), e.Kind), rule}, v.Allow, record.BytesOut, record.BytesIn)
	case record.Kind == audit.Session && record.Reason == "started":
		r.Sessions++
	case record.Verdict == "" && record.Reason != "ended" && record.Reason != "killed":
		r.events.add(rowKey{e.Reason, show.Text(record.Detail)}, 1, 0, 0)
	}
}

func verdictsOf(record audit.Record) (v Verdicts) {
	switch count := int64(max(1, record.Count)); {
	case record.Verdict == "allow" && record.Reason == string(reason.Closed): // the flow was counted when it opened
	case record.Verdict == "ask" && record.Kind == audit.DNS: // only the flow that follows is held
	case record.Verdict == "allow":
		v.Allow = count
	case record.Verdict == "ask":
		v.Ask = count
	case record.Verdict == "kill" && !record.DryRun:
		v.Kill = 1
	case record.Verdict != "":
		v.Deny = count
	}
	return v
}
