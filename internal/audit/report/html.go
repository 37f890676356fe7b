package report

import (
	"cmp"
	_ "embed" // the page's style
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/html"

	"postern/internal/audit/show"
)

const pageRows = 25

//go:embed page.css
var style string

// HTML writes the report as one page that loads nothing and runs no script. The page is
// a tree, in which a log's words can only be text. A template would be as safe, but its
// use of reflection stops the linker from dropping unused methods, a fifth of the program.
func (r *Report) HTML(to io.Writer) error {
	body := element("body", leaf("h1", "Audit report"), leaf("p.faint", r.Name+": "+r.Span()), r.proof(), r.overview())
	for _, k := range r.Kills {
		body.AppendChild(k.timeline())
	}
	if r.Kill == 0 {
		body.AppendChild(element("section", leaf("h2", "No session was killed")))
	} else if r.Kill > maxKills {
		body.AppendChild(leaf("p.faint", fmt.Sprintf("These are the latest %d kills: postern audit show --verdict kill lists all.", maxKills)))
	}
	for _, t := range r.Tables(pageRows) {
		body.AppendChild(t.section())
	}
	page := &html.Node{Type: html.DocumentNode}
	page.AppendChild(&html.Node{Type: html.DoctypeNode, Data: "html"})
	page.AppendChild(with(element("html", element("head",
		with(element("meta"), "charset", "utf-8"),
		with(element("meta"), "http-equiv", "Content-Security-Policy", "content", "default-src 'none'; style-src 'unsafe-inline'"),
		with(element("meta"), "name", "viewport", "content", "width=device-width, initial-scale=1"),
		leaf("title", "postern audit report: "+r.Name), leaf("style", style),
	), body), "lang", "en"))
	return html.Render(to, page)
}

// element takes a tag with its classes, as in "td.number.faint".
func element(selector string, children ...*html.Node) *html.Node {
	tag, classes, _ := strings.Cut(selector, ".")
	n := &html.Node{Type: html.ElementNode, Data: tag}
	if classes != "" {
		with(n, "class", strings.ReplaceAll(classes, ".", " "))
	}
	for _, child := range children {
		n.AppendChild(child)
	}
	return n
}

func text(words string) *html.Node { return &html.Node{Type: html.TextNode, Data: words} }

func leaf(selector, words string) *html.Node { return element(selector, text(words)) }

func with(n *html.Node, namesAndValues ...string) *html.Node {
	for pair := range slices.Chunk(namesAndValues, 2) {
		n.Attr = append(n.Attr, html.Attribute{Key: pair[0], Val: pair[1]})
	}
	return n
}

func (r *Report) proof() *html.Node {
	if r.Check.Fault != nil {
		return element("section.kill", leaf("h2", r.Check.Verdict()), leaf("p", "What follows includes records that cannot be trusted."))
	}
	section := element("section.allow", leaf("h2", r.Check.Verdict()))
	for _, remark := range r.Check.Remarks() {
		section.AppendChild(leaf("p.faint", remark))
	}
	return section
}

func (r *Report) overview() *html.Node {
	figure := func(selector, label, value string) *html.Node {
		return element(selector, leaf("dt", label), leaf("dd", value))
	}
	section := element("section", element("dl",
		figure("div.allow", "Allowed", humanize.Comma(r.Allow)), figure("div.ask", "Held", humanize.Comma(r.Ask)),
		figure("div.deny", "Refused", humanize.Comma(r.Deny)), figure("div.kill", "Kills", humanize.Comma(r.Kill)),
		figure("div", "Sessions", humanize.Comma(r.Sessions)), figure("div", "Sent", show.Bytes(r.Out)), figure("div", "Received", show.Bytes(r.In)),
	))
	a, highest := &r.activity, int64(0)
	for _, v := range a.buckets {
		highest = max(highest, v.All())
	}
	if highest == 0 {
		return section
	}
	part := func(selector string, n int64) *html.Node { // one refusal among thousands of flows must still be seen
		return with(element(selector), "style", fmt.Sprintf("height: %.1f%%", max(float64(2*min(n, 1)), 100*float64(n)/float64(highest))))
	}
	plot := with(element("div.plot"), "role", "img", "aria-label", "Decisions over time")
	for n := a.first; n <= a.last; n++ {
		v := a.buckets[n]
		tag := "div"
		if v.Kill > 0 {
			tag = "div.killed"
		}
		bar := element(tag, part("i.allow", v.Allow), part("i.ask", v.Ask), part("i.deny", v.Deny), part("i.kill", v.Kill))
		plot.AppendChild(with(bar, "title", fmt.Sprintf("%s: %d allowed, %d held, %d refused, %d killed", a.start(n).Format(time.DateTime), v.Allow, v.Ask, v.Deny, v.Kill)))
	}
	scale := fmt.Sprintf("decisions in each %v, at most %s; ▼ marks a kill", a.start(1).Sub(a.start(0)), humanize.Comma(highest))
	section.AppendChild(plot)
	section.AppendChild(element("p.axis.faint", leaf("span", r.From.Format(time.DateTime)), leaf("span", scale), leaf("span", r.To.Format(time.DateTime))))
	return section
}

func (k Kill) timeline() *html.Node {
	earlier := ""
	if k.Earlier > 0 {
		earlier = "after " + humanize.Comma(int64(k.Earlier)) + " earlier records of this session"
	}
	rows := element("table.timeline", element("tr", leaf("th.number", "Record"), leaf("th.number", "Time"), with(leaf("th", earlier), "colspan", "4")))
	for _, e := range k.Before {
		// A log's own text must not choose a class.
		tone := map[string]string{"allow": "allow", "ask": "ask", "deny": "deny", "kill": "deny"}[e.Verdict]
		rows.AppendChild(e.row(cmp.Or(tone, "event"), k.Lead(e)))
	}
	rows.AppendChild(k.row("kill", k.Time.Format(time.TimeOnly)))
	return element("section.kill",
		element("h2", text("Session "), leaf("bdi", k.Session), text(" was killed at "+k.Time.Format(time.DateTime))),
		element("p", text("By "), leaf("code", k.Rule), text(": "+k.Why+".")), element("p", leaf("code", k.Subject)), rows)
}

func (e Event) row(tone, when string) *html.Node {
	return element("tr."+tone, leaf("td.number.faint", fmt.Sprint(e.Seq)), leaf("td.number", when), leaf("td.mark", e.Verdict), leaf("td.kind", e.Kind),
		leaf("td", e.Subject), element("td", text(e.Reason+" "), leaf("span.faint", e.Facts)))
}

func (t Table) section() *html.Node {
	rows := element("table")
	add := func(tag string, cells []string) {
		row := element("tr")
		for i, cell := range cells {
			class := ""
			if i < t.Numbers {
				class = ".number"
			}
			row.AppendChild(leaf(tag+class, cell))
		}
		rows.AppendChild(row)
	}
	add("th", t.Header)
	for _, cells := range t.Rows {
		add("td", cells)
	}
	return element("section", element("h2", text(t.Title+" "), leaf("small", t.Note)), rows)
}
