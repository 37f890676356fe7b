package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"postern/internal/audit/show"
	"postern/internal/plain"
)

// What a terminal gets, which is less than a page does.
const (
	textRows   = 10
	textKills  = 3
	textLeadUp = 8
)

// Table is one of a report's tables, in words. Its first Numbers columns are numbers.
type Table struct {
	Title, Note string
	Numbers     int
	Header      []string
	Rows        [][]string
}

// Tables gives the tables that have rows, with at most n in each.
func (r *Report) Tables(n int) (tables []Table) {
	byCount, byOut := func(r *Row) int64 { return r.Count }, func(r *Row) int64 { return r.Out }
	for _, t := range []struct {
		title  string
		from   *table
		by     func(*Row) int64
		bytes  bool
		header []string
	}{
		{"Refused", &r.refused, byCount, false, []string{"Destination", "Reason", "Rule"}},
		{"Allowed", &r.allowed, byCount, true, []string{"Destination", "Rule"}},
		{"Most data sent", &r.allowed, byOut, true, []string{"Destination", "Rule"}},
		{"Tool calls", &r.tools, byCount, false, []string{"Tool", "Verdict", "Reason"}},
		{"Sessions", &r.sessions, byCount, true, []string{"Session"}},
		{"Events", &r.events, byCount, false, []string{"Event", "Detail"}},
	} {
		if t.title == "Most data sent" && len(t.from.rows) <= n { // the table before it has them all
			continue
		}
		numbers := []string{"Count"}
		if t.bytes {
			numbers = []string{"Count", "Out", "In"}
		}
		words := Table{Title: t.title, Numbers: len(numbers), Header: append(numbers, t.header...), Note: t.from.note(n)}
		for _, row := range t.from.top(n, t.by) {
			cells := []string{humanize.Comma(row.Count), show.Bytes(row.Out), show.Bytes(row.In)}[:len(numbers)]
			words.Rows = append(words.Rows, append(cells, row.Key[:len(t.header)]...))
		}
		if words.Rows != nil {
			tables = append(tables, words)
		}
	}
	return tables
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

// Span says how much the report covers.
func (r *Report) Span() string {
	if r.Records == 0 {
		return "no records"
	}
	return fmt.Sprintf("%s from %s to %s UTC", plain.Count(int(r.Records), "record"), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
}

// Lead is how long before the kill an event came.
func (k Kill) Lead(e Event) string {
	lead := k.Time.Sub(e.Time)
	if lead < time.Minute {
		return fmt.Sprintf("%+.3fs", -lead.Seconds())
	}
	return "-" + lead.Round(time.Second).String()
}

// Text writes the summary for a terminal.
func (r *Report) Text(to io.Writer) error {
	buffer := bufio.NewWriter(to)
	out := tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "%s: %s\n%s\n", r.Name, r.Span(), r.Check)
	fmt.Fprintf(out, "%s allowed, %s held, %s refused, %s; %s; %s out, %s in\n", humanize.Comma(r.Allow), humanize.Comma(r.Ask), humanize.Comma(r.Deny),
		plain.Count(int(r.Kill), "kill"), plain.Count(int(r.Sessions), "session"), show.Bytes(r.Out), show.Bytes(r.In))
	for _, k := range r.Kills[:min(textKills, len(r.Kills))] {
		fmt.Fprintf(out, "\nSession %s was killed at %s by %s: %s\n", k.Session, k.Time.Format(time.DateTime), k.Rule, k.Why)
		for _, e := range k.Before[max(0, len(k.Before)-textLeadUp):] {
			e.print(out, k.Lead(e))
		}
		k.print(out, "record "+fmt.Sprint(k.Seq))
	}
	if r.Kill > textKills {
		fmt.Fprintf(out, "\nThere were %d earlier kills: postern audit show --verdict kill lists all.\n", r.Kill-textKills)
	}
	for _, t := range r.Tables(textRows) {
		if t.Note != "" {
			t.Title += " (" + t.Note + ")"
		}
		fmt.Fprintf(out, "\n%s\n  %s\n", t.Title, strings.ToUpper(strings.Join(t.Header, "\t")))
		for _, row := range t.Rows {
			for i, cell := range row {
				row[i] = plain.Clip(cmp.Or(cell, "-"), 80)
			}
			fmt.Fprintf(out, "  %s\n", strings.Join(row, "\t"))
		}
	}
	return cmp.Or(out.Flush(), buffer.Flush())
}

func (e Event) print(out io.Writer, when string) {
	fmt.Fprintf(out, "  %s\t%s\t%s\t%s\n", when, cmp.Or(e.Verdict, "-"), e.Kind, strings.TrimSpace(e.Subject+" "+e.Reason+" "+e.Facts))
}
