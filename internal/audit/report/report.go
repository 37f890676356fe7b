// Package report sums logs up, for a terminal or as one page. Its memory must
// never grow with a log, and a log's text must never become markup.
package report

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/internal/audit"
	"postern/internal/audit/show"
	"postern/internal/audit/verify"
	"postern/internal/plain"
	"postern/internal/reason"
)

// maxCounted is how many sessions are told apart.
const maxCounted = 1 << 16

// class is what a record is counted as. Each record is of one.
type class int

const (
	lookups class = iota
	flows
	requests
	calls
	others
	ends
	events
	classes
)

// Report is the summary of one or more logs.
type Report struct {
	Name     string
	From, To time.Time
	// Records and Verdicts count what is shown, and AllRecords and AllKills what the logs hold.
	Records, AllRecords, AllKills int64
	Verdicts
	Out, In int64
	// Kills holds the latest, the newest first.
	Kills []Kill
	Proof

	filter  string
	byClass [classes]struct {
		records int64
		Verdicts
	}
	refused, allowed, rules, clients, tools, events table
	activity                                        activity

	seed     maphash.Seed
	sessions map[uint64]bool
	trails   *simplelru.LRU[string, *trail]
	policy   string
	runs     []*run
	allRuns  int
}

// Make reads the logs, and verifies them on the way. An error means that there is no report.
func Make(paths []string, options verify.Options, filter show.Filter) (*Report, error) {
	r := &Report{Name: show.Text(filepath.Base(paths[0])), filter: plain.Text(filter.Words), seed: maphash.MakeSeed(), sessions: map[uint64]bool{}}
	if len(paths) > 1 {
		r.Name = plain.Count(len(paths), "log")
	}
	r.trails, _ = simplelru.NewLRU[string, *trail](maxSessions, nil) // the size is positive
	filter.Prepare(paths)
	for _, path := range paths {
		r.trails.Purge()
		r.policy = ""
		checker := verify.New(path, options)
		for record := range checker.Read(audit.Lines(path, nil)) {
			if record.Kind != audit.Checkpoint {
				r.add(record, filter.Matches(record))
			}
		}
		result, err := checker.Finish()
		if err != nil {
			return r, err
		}
		r.Proof.add(show.Text(filepath.Base(path)), result)
	}
	return r, nil
}

func (r *Report) add(record audit.Record, shown bool) {
	t := r.follow(record)
	c, v := classOf(record), verdictsOf(record)
	r.AllRecords, r.AllKills = r.AllRecords+1, r.AllKills+v.Kill
	if !shown {
		return
	}
	e := eventOf(record)
	r.Records++
	if r.Records == 1 || e.Time.Before(r.From) {
		r.From = e.Time
	}
	if r.Records == 1 || e.Time.After(r.To) {
		r.To = e.Time
	}
	r.byClass[c].records++
	r.Verdicts, r.byClass[c].Verdicts = r.plus(v), r.byClass[c].plus(v)
	r.Out, r.In = sum(r.Out, record.BytesOut), sum(r.In, record.BytesIn)
	if record.Session != "" && len(r.sessions) < maxCounted {
		r.sessions[maphash.String(r.seed, record.Session)] = true
	}
	r.activity.add(e.Time, v)
	r.tabulate(record, e, c, v)
	r.extend(t, record, e, v.Kill > 0)
}

func (r *Report) tabulate(record audit.Record, e Event, c class, v Verdicts) {
	n := amounts{Verdicts: v, Out: record.BytesOut, In: record.BytesIn}
	if c <= requests {
		n.allowed[c] = v.Allow
	}
	host, rule := cmp.Or(show.Host(record), show.Text(record.Tool), "(not recorded)"), show.Text(record.Rule)
	if record.Session != "" {
		r.clients.add(rowKey{show.Text(record.Session)}, n)
	}
	if c != events {
		r.rules.add(rowKey{cmp.Or(rule, "(none)")}, n)
	}
	switch {
	case v.Deny > 0 || v.Kill > 0:
		r.refused.add(rowKey{host}, n).note(record, e.Reason, rule)
	case c == ends || c <= requests && v.Allow > 0:
		r.allowed.add(rowKey{host}, n).note(record, "", rule)
	case c == events && e.Reason != "started" && e.Reason != "ended" && e.Reason != "killed" && e.Reason != "task":
		r.events.add(rowKey{e.Reason, show.Text(record.Session), eventDetail(record, e)}, amounts{Verdicts: Verdicts{Allow: 1}})
	}
	if c == calls {
		r.tools.add(rowKey{show.Text(record.Tool), e.Verdict, e.Reason}, n)
	}
}

// eventDetail says what an approval was of, where its record's detail has only an identifier.
func eventDetail(record audit.Record, e Event) string {
	if e.Subject != "" {
		return fmt.Sprintf("%s, held by rule %s as %s", e.Subject, show.Text(record.Rule), show.Text(record.Detail))
	}
	if record.Rule == "" && record.Story == nil {
		return show.Text(record.Detail)
	}
	return e.Facts
}

func classOf(record audit.Record) class {
	switch {
	case record.Verdict == "":
		return events
	case record.Verdict == "allow" && record.Reason == string(reason.Closed):
		return ends
	case record.Kind == audit.DNS:
		return lookups
	case record.Kind == audit.Flow:
		return flows
	case record.Kind == audit.HTTP:
		return requests
	case record.Kind == audit.Tool && record.Reason != string(reason.Downgraded) && record.Reason != string(reason.OutputSignature):
		return calls
	}
	return others
}

func verdictsOf(record audit.Record) (v Verdicts) {
	switch count := int64(max(1, record.Count)); {
	case record.Verdict == "" || classOf(record) == ends: // the flow was counted when it opened
	case record.Verdict == "ask" && record.Kind == audit.DNS: // only the flow that follows is held
	case record.Verdict == "allow":
		v.Allow = count
	case record.Verdict == "ask":
		v.Ask = count
	case record.Verdict == "kill" && !record.DryRun:
		v.Kill = 1
	default:
		v.Deny = count
	}
	return v
}

// Span says how much the report covers.
func (r *Report) Span() string {
	if r.Records == 0 {
		return "no records"
	}
	return fmt.Sprintf("%s from %s to %s UTC", plain.Count(int(r.Records), "record"), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
}

// Narrowing says what a filter has left out. It is empty if there is none.
func (r *Report) Narrowing() string {
	switch {
	case r.filter == "":
		return ""
	case r.Records == 0:
		return fmt.Sprintf("Nothing matches %s, of %s with %s: postern audit show lists them.", r.filter, plain.Count(int(r.AllRecords), "record"), plain.Count(int(r.AllKills), "kill"))
	}
	return fmt.Sprintf("Narrowed by %s: this shows %d of %s, and %d of %s.", r.filter, r.Records, plain.Count(int(r.AllRecords), "record"), r.Kill, plain.Count(int(r.AllKills), "kill"))
}

// Sessions is the number of those that have a record that is shown.
func (r *Report) Sessions() string {
	if len(r.sessions) == maxCounted {
		return "at least " + humanize.Comma(maxCounted)
	}
	return humanize.Comma(int64(len(r.sessions)))
}
