package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"postern/internal/audit/show"
)

// Table is one of a report's tables, in words. Its first Numbers columns are numbers.
type Table struct {
	Title, Note string
	Numbers     int
	Header      []string
	Rows        [][]string
}

// column is a number of a row.
type column struct {
	title string
	of    func(amounts) int64
}

func (c column) cell(n amounts) string {
	if c.title == "Out" || c.title == "In" {
		return show.Bytes(c.of(n))
	}
	return humanize.Comma(c.of(n))
}

// Tables gives the tables that have rows, with at most n in each, and one more for the rest.
func (r *Report) Tables(n int) (tables []Table) {
	count := column{"Count", amounts.All}
	out, in := column{"Out", func(n amounts) int64 { return n.Out }}, column{"In", func(n amounts) int64 { return n.In }}
	allowed := func(title string, c class) column {
		return column{title, func(n amounts) int64 { return n.allowed[c] }}
	}
	traffic := []column{allowed("Lookups", lookups), allowed("Flows", flows), allowed("Requests", requests), out, in}
	verdicts := []column{
		{"Allowed", func(n amounts) int64 { return n.Allow }}, {"Held", func(n amounts) int64 { return n.Ask }},
		{"Refused", func(n amounts) int64 { return n.Deny }}, {"Kills", func(n amounts) int64 { return n.Kill }}, out, in,
	}
	for _, t := range []struct {
		title   string
		from    *table
		by      column
		numbers []column
		header  []string
	}{
		{"Refused, by host", &r.refused, count, []column{count}, []string{"Destination", "Reason", "Rule"}},
		{"Allowed, by host", &r.allowed, count, traffic, []string{"Destination", "Rule"}},
		{"Most data sent", &r.allowed, out, traffic, []string{"Destination", "Rule"}},
		{"By rule", &r.rules, count, verdicts, []string{"Rule"}},
		{"Sessions, by client", &r.clients, count, verdicts, []string{"Session"}},
		{"Tool calls", &r.tools, count, []column{count}, []string{"Tool", "Verdict", "Reason"}},
		{"Events", &r.events, count, []column{count}, []string{"Event", "Session", "Detail"}},
	} {
		if len(t.from.rows) == 0 || t.title == "Most data sent" && len(t.from.rows) <= n { // the table before it has them all
			continue
		}
		words, rest := Table{Title: t.title, Numbers: len(t.numbers), Note: t.from.note(n)}, t.from.total
		add := func(n amounts, texts ...string) {
			var cells []string
			for _, c := range t.numbers {
				cells = append(cells, c.cell(n))
			}
			words.Rows = append(words.Rows, append(cells, append(texts, "", "")[:len(t.header)]...))
		}
		for _, c := range t.numbers {
			words.Header = append(words.Header, c.title)
		}
		words.Header = append(words.Header, t.header...)
		for _, row := range t.from.top(n, t.by.of) {
			add(row.amounts, row.texts()...)
			rest = rest.minus(row.amounts)
		}
		if words.Note != "" {
			add(rest, "(all others)")
		}
		tables = append(tables, words)
	}
	return slices.DeleteFunc(append(tables, r.runTable(n), r.totals()), func(t Table) bool { return t.Rows == nil })
}

func (t *table) note(shown int) string {
	switch {
	case t.lossy:
		return fmt.Sprintf("the top of more than %s, so numbers are lower bounds", humanize.Comma(maxRows))
	case len(t.rows) > shown:
		return "the top of " + humanize.Comma(int64(len(t.rows)))
	}
	return ""
}

func (r *Report) runTable(n int) Table {
	t := Table{Title: "Runs", Header: []string{"Started", "Session", "Exit status", "Command or task"}}
	for _, one := range slices.Backward(r.runs[max(0, len(r.runs)-n):]) {
		t.Rows = append(t.Rows, []string{one.began.Format(time.DateTime), one.session, cmp.Or(one.exit, "none yet"), cmp.Or(one.command, one.task, "none recorded")})
	}
	if r.allRuns > len(t.Rows) {
		t.Note = "the last of " + humanize.Comma(int64(r.allRuns))
	}
	return t
}

// totals accounts for every record once.
func (r *Report) totals() Table {
	t := Table{
		Title: "Totals", Note: "a record is a line of postern audit show; one with a count stands for that many decisions",
		Numbers: 5, Header: []string{"Records", "Allowed", "Held", "Refused", "Kills", "Of"},
	}
	add := func(records int64, v Verdicts, of string) {
		if records > 0 {
			t.Rows = append(t.Rows, []string{humanize.Comma(records), humanize.Comma(v.Allow), humanize.Comma(v.Ask), humanize.Comma(v.Deny), humanize.Comma(v.Kill), of})
		}
	}
	for c, of := range [classes]string{"lookups", "flows", "requests, which travel in flows", "tool calls", "other decisions", "ends of flows, with their bytes", "events"} {
		add(r.byClass[c].records, r.byClass[c].Verdicts, of)
	}
	add(r.Records, r.Verdicts, "all")
	return t
}
