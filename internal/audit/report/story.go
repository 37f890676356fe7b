package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"postern/internal/audit"
	"postern/internal/audit/show"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/rules"
)

const (
	// leadUp is how many of a session's records are kept for its kill, for each of the maxSessions that were last heard of.
	leadUp      = 25
	maxSessions = 512
	// maxKills is how many of the latest kills get a timeline, and maxRuns how many runs are listed.
	maxKills = 20
	maxRuns  = 25
	// maxFacts bounds a line of a timeline, in bytes.
	maxFacts = 400
)

// Event is a record in words that are safe to show.
type Event struct {
	Seq                                   uint64
	Time                                  time.Time
	Verdict, Kind, Subject, Reason, Facts string
}

func eventOf(r audit.Record) Event {
	return Event{r.Seq, r.Time.UTC(), show.Text(r.Verdict), show.Text(string(r.Kind)), show.Subject(r), show.Text(r.Reason), plain.Clip(show.Facts(r), maxFacts)}
}

// run is what a session was started for, and how it ended.
type run struct {
	session, command, task, model, exit string
	began                               time.Time
	listed                              bool
}

// call is a tool's name and its arguments.
type call struct{ id, words string }

// trail is what is remembered of a session.
type trail struct {
	run    *run
	call   *call
	events []Event
	seen   int
}

// Kill is a kill, with what led to it.
type Kill struct {
	Event
	Session, Rule, Why, Policy, Program string
	Before                              []Event
	// Earlier counts the session's records before those.
	Earlier int

	// Later records fill these in: a kill can come while a call's arguments are still being checked.
	run  *run
	call *call
}

// Cause lists, as labels and values, what is known of the kill's cause.
func (k Kill) Cause() [][2]string {
	facts := [][2]string{
		{"Task", k.run.task}, {"Model", k.run.model}, {"Command", k.run.command}, {"Call", k.call.words}, {"Program", k.Program},
		{"Target", k.Subject}, {"Rule", k.Rule}, {"Why", k.Why}, {"Policy", k.Policy}, {"Exit status", k.run.exit},
	}
	return slices.DeleteFunc(facts, func(fact [2]string) bool { return fact[1] == "" })
}

// follow takes every record, shown or not, since a filter must not hide what a kill's cause was.
func (r *Report) follow(record audit.Record) *trail {
	id, told := show.Text(record.Session), record.Told()
	t, known := r.trails.Get(id)
	if !known || record.Kind == audit.Session && record.Reason == "started" {
		t = &trail{run: &run{session: id, began: record.Time.UTC(), command: show.Long(told.Command)}, call: new(call)}
		r.trails.Add(id, t)
	}
	if told.Policy != "" || record.Reason == "reloaded" || record.Reason == "started" { // an older release records none
		r.policy = show.Text(told.Policy)
	}
	if told.Model != "" {
		t.run.task, t.run.model = show.Long(told.Task), show.Text(told.Model)
		if told.Digest != "" {
			t.run.model += ", with the digest " + show.Text(told.Digest)
		}
	}
	if record.Kind == audit.Session && record.Exit != nil {
		t.run.exit = strconv.Itoa(*record.Exit)
	}
	if record.Call != "" && record.Call != t.call.id {
		t.call = &call{show.Text(record.Call), show.Text(record.Tool)}
	}
	if record.Call != "" && told.Arguments != "" {
		t.call.words = show.Text(record.Tool) + " " + show.Long(told.Arguments)
	}
	return t
}

// extend adds a record that is shown to its session's trail.
func (r *Report) extend(t *trail, record audit.Record, e Event, isKill bool) {
	if !t.run.listed && cmp.Or(t.run.command, t.run.task, t.run.exit) != "" {
		t.run.listed, r.runs, r.allRuns = true, append(r.runs[max(0, len(r.runs)+1-maxRuns):], t.run), r.allRuns+1
	}
	if isKill {
		k := Kill{
			Event: e, Session: t.run.session, Rule: show.Text(record.Rule), Why: cmp.Or(reason.Sentence(rules.Reason(record.Reason)), e.Reason),
			Policy: r.policy, Program: show.Text(record.Program), Before: slices.Clone(t.events), Earlier: t.seen - len(t.events), run: t.run, call: t.call,
		}
		if record.Kind == audit.Tool && record.Detail != "" {
			k.Why = show.Text(record.Detail)
		}
		if record.Call == "" {
			k.call = new(call)
		}
		r.Kills = append(r.Kills, k)
		slices.SortStableFunc(r.Kills, func(a, b Kill) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.Seq, a.Seq)) })
		r.Kills = r.Kills[:min(len(r.Kills), maxKills)]
	}
	t.seen++
	if len(t.events) == leadUp {
		t.events = slices.Delete(t.events, 0, 1)
	}
	t.events = append(t.events, e)
}

// Lead is how long before the kill an event came.
func (k Kill) Lead(e Event) string {
	lead := k.Time.Sub(e.Time)
	if lead < time.Minute {
		return fmt.Sprintf("%+.3fs", -lead.Seconds())
	}
	return "-" + lead.Round(time.Second).String()
}
