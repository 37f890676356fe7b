package report

import (
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/net/html"

	"postern/internal/audit"
	"postern/internal/audit/show"
	"postern/internal/audit/verify"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func logOf(t testing.TB, options audit.Options, entries func(write func(audit.Entry))) string {
	path := filepath.Join(t.TempDir(), "log")
	log, err := audit.Open(path, options)
	check(t, err)
	entries(func(e audit.Entry) { check(t, log.Write(e)) })
	check(t, log.Close())
	return path
}

func flow(session, verdict, name string) audit.Entry {
	return audit.Entry{Decision: audit.Decision{Session: session, Kind: audit.Flow, Verdict: verdict, Name: name, Port: 443}}
}

func TestTotalsAndTimeline(t *testing.T) {
	r, err := Make([]string{logOf(t, audit.Options{}, func(write func(audit.Entry)) {
		for i := range 40 {
			write(flow("victim", "allow", fmt.Sprint("n", i, ".test")))
			write(flow("other", "deny", "refused.test")) // most are folded
		}
		closed, rehearsed := flow("victim", "allow", "n0.test"), flow("other", "kill", "dry.test")
		closed.Reason, closed.BytesOut, closed.BytesIn, rehearsed.DryRun = "closed", 7, 9, true
		write(closed)
		write(rehearsed)
		write(flow("victim", "kill", "evil.test"))
	})}, verify.Options{}, show.Filter{})
	check(t, err)
	if r.Verdicts != (Verdicts{Allow: 40, Deny: 41, Kill: 1}) || r.Out != 7 || r.In != 9 || len(r.Kills) != 1 {
		t.Fatalf("%+v, %d out, %d in, %d timelines", r.Verdicts, r.Out, r.In, len(r.Kills))
	}
	if k := r.Kills[0]; k.Subject != "evil.test:443" || k.Earlier != 16 || len(k.Before) != leadUp || k.Before[0].Subject != "n16.test:443" || k.Before[leadUp-1].Reason != "closed" {
		t.Errorf("the timeline is %+v", k)
	}
	if got := fmt.Sprint(r.Tables(1)[0].Rows); got != "[[40 refused.test:443  ] [2 (all others)  ]]" {
		t.Errorf("the top refusal is %s", got)
	}
}

func TestEverythingIsBoundedAndTheFrequentStillShows(t *testing.T) {
	r, err := Make([]string{"../testdata/v1.jsonl"}, verify.Options{}, show.Filter{})
	check(t, err)
	const total = 30_000
	for i := range total {
		e := flow(fmt.Sprint("s", i), "kill", fmt.Sprint("n", i, ".test"))
		if i%50 != 0 {
			e.Verdict = "deny"
		}
		if i > total/2 && i%100 == 1 {
			e.Name = "late.test"
		}
		e.BytesOut = math.MaxInt64
		r.add(audit.Record{Time: time.Unix(int64(i-total/2)*8e6, 0), Entry: e}, true)
	}
	if len(r.refused.rows) > maxRows || len(r.clients.rows) > maxRows || r.trails.Len() > maxSessions || len(r.Kills) != maxKills || len(r.activity.buckets) > maxBuckets {
		t.Error("something grows with the log")
	}
	plotted := Verdicts{}
	for _, v := range r.activity.buckets {
		plotted = plotted.plus(v)
	}
	if plotted != r.Verdicts || r.Out != math.MaxInt64 {
		t.Errorf("%+v of %+v is plotted, and %d bytes are counted", plotted, r.Verdicts, r.Out)
	}
	if top := r.Tables(1)[0]; top.Rows[0][0] != "150" || top.Rows[0][1] != "late.test:443" || !strings.Contains(top.Note, "lower bounds") {
		t.Errorf("the top refusal is %+v", top)
	}
}

func TestAHostileLogStaysText(t *testing.T) {
	const markup = `"'></style></title><script>alert(1)</script><img src=x>`
	const hostile = markup + "\x1b[2J\u009b\u202e\r\n\t\x7f\U000e0041"
	e := audit.Entry{Story: new(audit.Story), Taints: []string{hostile}}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(e)) {
		if field.Type.Kind() == reflect.String {
			reflect.ValueOf(&e).Elem().FieldByIndex(field.Index).SetString(hostile)
		}
	}
	e.Source = netip.MustParseAddr("fe80::1%" + hostile)
	e.Address = e.Source
	path := logOf(t, audit.Options{}, func(write func(audit.Entry)) {
		for _, verdict := range []string{hostile, "", "allow", "deny", "kill"} {
			for _, kind := range []audit.Kind{hostile, audit.DNS, audit.Tool} {
				for _, name := range []string{hostile, ""} {
					e.Verdict, e.Kind, e.Name = verdict, kind, name
					write(e)
				}
			}
		}
	})
	r, err := Make([]string{path}, verify.Options{}, show.Filter{Words: hostile})
	check(t, err)
	var summary, page, lines, objects strings.Builder
	check(t, r.Text(&summary))
	check(t, r.HTML(&page))
	check(t, show.Print(t.Context(), []string{path}, &lines, show.Options{Last: -1}))
	check(t, show.Print(t.Context(), []string{path}, &objects, show.Options{Last: -1, JSON: true}))
	for name, out := range map[string]string{"summary": summary.String(), "page": page.String(), "lines": lines.String(), "JSON": objects.String()} {
		if !strings.Contains(out, "alert(1)") || strings.ContainsFunc(out, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }) {
			t.Errorf("the %s lost the text, or kept a control character: %.2000q", name, out)
		}
	}
	if n := strings.Count(lines.String(), "\n"); n != 30 {
		t.Errorf("30 records took %d lines", n)
	}
	for line := range audit.Scan(strings.NewReader(objects.String()), "") {
		if record, err := line.Record(); err != nil || record.Path != hostile {
			t.Fatalf("the JSON changed a value to %q: %v", record.Path, err)
		}
	}
	tree, err := html.Parse(strings.NewReader(page.String()))
	check(t, err)
	asText := false
	for n := range tree.Descendants() {
		asText = asText || n.Type == html.TextNode && strings.Contains(n.Data, markup)
		if n.Type == html.ElementNode && (n.Data == "script" || n.Data == "img" || strings.Contains(fmt.Sprint(n.Attr), "alert")) {
			t.Errorf("the log made an element %s%v", n.Data, n.Attr)
		}
	}
	if !asText {
		t.Error("the page does not show the text")
	}
}
