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

// Text writes the summary for a terminal.
func (r *Report) Text(to io.Writer) error {
	buffer := bufio.NewWriter(to)
	out := tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "%s: %s\n", r.Name, r.Span())
	if r.count() > 1 {
		fmt.Fprintf(out, "%s\n%s: ", r.headline(), r.weakest[0].name)
	}
	fmt.Fprintln(out, r.Weakest())
	if narrowing := r.Narrowing(); narrowing != "" {
		fmt.Fprintln(out, narrowing)
	}
	sessions := r.Sessions() + " sessions"
	if len(r.sessions) == 1 {
		sessions = "1 session"
	}
	fmt.Fprintf(out, "%s allowed, %s held, %s refused, %s; %s; %s out, %s in\n", humanize.Comma(r.Allow), humanize.Comma(r.Ask), humanize.Comma(r.Deny),
		plain.Count(int(r.Kill), "kill"), sessions, show.Bytes(r.Out), show.Bytes(r.In))
	for _, k := range r.Kills[:min(textKills, len(r.Kills))] {
		k.print(out)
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

func (k Kill) print(out io.Writer) {
	fmt.Fprintf(out, "\nSession %s was killed at %s by %s: %s\n", k.Session, k.Time.Format(time.DateTime), k.Rule, k.Why)
	for _, fact := range k.Cause() {
		if fact[0] != "Target" && fact[0] != "Rule" && fact[0] != "Why" {
			fmt.Fprintf(out, "  %s: %s\n", strings.ToLower(fact[0]), fact[1])
		}
	}
	line := func(when string, e Event) {
		fmt.Fprintf(out, "  %s\t%s\t%s\t%s\n", when, cmp.Or(e.Verdict, "-"), e.Kind, strings.TrimSpace(e.Subject+" "+e.Reason+" "+e.Facts))
	}
	for _, e := range k.Before[max(0, len(k.Before)-textLeadUp):] {
		line(k.Lead(e), e)
	}
	line("record "+fmt.Sprint(k.Seq), k.Event)
}
