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
	"postern/internal/audit/verify"
	"postern/internal/plain"
)

const pageRows = 25

//go:embed page.css
var style string

// HTML writes the report as one page that loads nothing and runs no script. The page is
// a tree, in which a log's words can only be text. A template would be as safe, but its
// use of reflection stops the linker from dropping unused methods, a fifth of the program.
func (r *Report) HTML(to io.Writer) error {
	body := element("body", leaf("h1", "Audit report"), leaf("p.faint", r.Name+": "+r.Span()))
	if narrowing := r.Narrowing(); narrowing != "" && r.Records == 0 {
		body.AppendChild(with(leaf("p.banner.deny", "Warning. "+narrowing), "id", "filter", "role", "alert"))
	} else if narrowing != "" {
		body.AppendChild(with(leaf("p.banner.ask", narrowing), "id", "filter"))
	}
	body.AppendChild(with(leaf("p.banner."+r.tone(), r.headline()), "id", "proof"))
	for _, k := range r.Kills[:min(1, len(r.Kills))] {
		body.AppendChild(k.timeline())
	}
	if r.Records > 0 {
		body.AppendChild(r.overview())
	}
	for _, k := range r.Kills[min(1, len(r.Kills)):] {
		body.AppendChild(k.timeline())
	}
	switch {
	case r.AllKills == 0:
		body.AppendChild(element("section", leaf("h2", "No session was killed")))
	case r.Kill == 0:
		body.AppendChild(element("section.kill", leaf("h2", "The filter hides "+plain.Count(int(r.AllKills), "kill"))))
	case r.Kill > maxKills:
		body.AppendChild(leaf("p.faint", fmt.Sprintf("These are the latest %d kills: postern audit show --verdict kill lists all.", maxKills)))
	}
	for _, t := range r.Tables(pageRows) {
		body.AppendChild(t.section())
	}
	body.AppendChild(r.proof())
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

// tone is green only for a proof, of a report that shows something.
func (r *Report) tone() string {
	if strength := r.Weakest().Strength; strength != verify.Proven || r.Records > 0 {
		return [...]string{verify.Altered: "kill", verify.Consistent: "deny", verify.Partial: "ask", verify.Proven: "allow"}[strength]
	}
	return "event"
}

func (r *Report) proof() *html.Node {
	section := element("section", leaf("h2", "The check"))
	if r.count() > len(r.weakest) {
		section.AppendChild(leaf("p.faint", fmt.Sprintf("These are the %d weakest of %d logs.", len(r.weakest), r.count())))
	}
	for _, c := range r.weakest {
		section.AppendChild(element("p", leaf("code", c.name), text(": "+c.Verdict())))
		for _, remark := range c.Remarks() {
			section.AppendChild(leaf("p.faint", remark))
		}
	}
	return section
}

func (r *Report) overview() *html.Node {
	figure := func(selector, label, value string) *html.Node {
		return element(selector, leaf("dt", label), leaf("dd", value))
	}
	section := element("section", element("dl.figures",
		figure("div.allow", "Flows allowed", humanize.Comma(r.byClass[flows].Allow)), figure("div.allow", "Requests", humanize.Comma(r.byClass[requests].Allow)),
		figure("div.allow", "Lookups", humanize.Comma(r.byClass[lookups].Allow)), figure("div.ask", "Held", humanize.Comma(r.Ask)),
		figure("div.deny", "Refused", humanize.Comma(r.Deny)), figure("div.kill", "Kills", humanize.Comma(r.Kill)),
		figure("div", "Sessions", r.Sessions()), figure("div", "Sent", show.Bytes(r.Out)), figure("div", "Received", show.Bytes(r.In)),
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
	cause, rows := element("dl.cause"), element("ol.timeline")
	for _, fact := range k.Cause() {
		cause.AppendChild(leaf("dt", fact[0]))
		cause.AppendChild(leaf("dd", fact[1]))
	}
	if k.Earlier > 0 {
		rows.AppendChild(leaf("li.faint", "after "+humanize.Comma(int64(k.Earlier))+" earlier records of this session"))
	}
	for _, e := range k.Before {
		// A log's own text must not choose a class.
		tone := map[string]string{"allow": "allow", "ask": "ask", "deny": "deny", "kill": "deny"}[e.Verdict]
		rows.AppendChild(e.row(cmp.Or(tone, "event"), k.Lead(e)))
	}
	rows.AppendChild(k.row("kill", k.Time.Format(time.TimeOnly)))
	return element("section.kill",
		element("h2", text("Session "), leaf("bdi", k.Session), text(" was killed at "+k.Time.Format(time.DateTime))),
		cause, rows)
}

func (e Event) row(tone, when string) *html.Node {
	return element("li."+tone, leaf("span.seq.faint", fmt.Sprint(e.Seq)), leaf("span.when", when), leaf("span.mark", e.Verdict), leaf("span.kind", e.Kind),
		element("span.what", leaf("b", e.Subject), text(" "+e.Reason+" "), leaf("span.faint", e.Facts)))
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
			row.AppendChild(with(leaf(tag+class, cell), "data-label", t.Header[i]))
		}
		rows.AppendChild(row)
	}
	add("th", t.Header)
	for _, cells := range t.Rows {
		add("td", cells)
	}
	return element("section", element("h2", text(t.Title+" "), leaf("small", t.Note)), rows)
}
