package show

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"postern/internal/plain"
	"postern/internal/review/diff"
)

const (
	// maxValue bounds one value of a setting, such as a model's instructions.
	maxValue = 200
	// maxEntries is as long as a list in a line gets, unless everything was asked for.
	maxEntries = 12
)

// section is a heading and its items, in words that hold nothing a terminal would obey.
type section struct {
	title string
	items []item
	more  int
}

// item is a line that widens or does not, with labelled details.
type item struct {
	widens  bool
	text    string
	details [][2]string
}

func (i *item) add(label, text string) {
	if text != "" {
		i.details = append(i.details, [2]string{label, plain.Text(text)})
	}
}

func title(k diff.Kind) string {
	return map[diff.Kind]string{
		diff.Reachable: "Now reachable", diff.Askable: "Now reachable with approval", diff.NoLongerInspected: "No longer inspected",
		diff.NoLongerTaints: "No longer taints", diff.Taints: "Now taints",
		diff.NoLongerKilled: "No longer killed", diff.NeedsApproval: "Now needs approval", diff.Inspected: "Now inspected, and HTTP only",
		diff.Unreachable: "Now unreachable", diff.Killed: "Now killed",
	}[k]
}

func (p *Page) verdict() string {
	total := len(p.Settings) + p.MoreSettings
	for _, n := range p.Counts {
		total += n
	}
	switch {
	case total == 0:
		return "No change in meaning."
	case p.Widens:
		return "Access widens: " + plain.Count(total, "change") + "."
	}
	return "Nothing widens: " + plain.Count(total, "change") + "."
}

// sections puts what widens first, so that it is the last to be cut.
func (p *Page) sections() []section {
	var wider, others []section
	for _, kind := range slices.Sorted(maps.Keys(p.Counts)) {
		s := section{title: title(kind), more: p.Counts[kind]}
		for _, c := range p.Changes {
			if c.Kind == kind {
				s.items, s.more = append(s.items, p.change(c)), s.more-1
			}
		}
		if kind.Widens() {
			wider = append(wider, s)
		} else {
			others = append(others, s)
		}
	}
	if len(p.Settings) > 0 {
		s := section{title: "Settings", more: p.MoreSettings}
		for _, setting := range p.Settings {
			s.items = append(s.items, p.setting(setting))
		}
		wider = append(wider, s)
	}
	if p.Replay != nil {
		others = append(others, p.past())
	}
	return append(wider, others...)
}

func (p *Page) list(entries []string, more int) string {
	if p.limit > 0 && len(entries) > maxEntries {
		entries, more = entries[:maxEntries], more+len(entries)-maxEntries
	}
	if more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(entries, ", "), more)
	}
	return strings.Join(entries, ", ")
}

func (p *Page) change(c diff.Change) item {
	list := func(l diff.List) string { return p.list(l.Entries, l.More) }
	i := item{widens: c.Widens, text: list(c.Names)}
	switch {
	case i.text == "":
		i.text = list(c.Addresses)
	case c.Stated:
		i.add("stated at", list(c.Addresses))
	default:
		i.add("leading to", list(c.Addresses))
	}
	i.text += "  on " + list(c.Services)
	if c.Inbound {
		i.text = "inbound to " + i.text
	}
	i.add("except", list(c.ExceptNames))
	i.add("embedding", list(c.Embedding))
	for _, r := range c.Requests {
		text := "any method"
		if r.Methods != nil {
			text = p.list(r.Methods, 0)
		} else if len(r.ExceptMethods) > 0 {
			text += " but " + p.list(r.ExceptMethods, 0)
		}
		text += " on " + p.list(r.Paths, 0)
		if r.ExceptPaths != nil {
			text += " except " + p.list(r.ExceptPaths, 0)
		}
		if r.Actions != nil {
			var each []string
			for _, a := range r.Actions {
				each = append(each, string(a))
			}
			text += ", to " + p.list(each, 0)
		}
		i.add("requests", text)
	}
	i.add("from", list(c.Sources))
	i.add("not from", list(c.ExceptSources))
	i.add("for", list(c.Clients))
	i.add("not for", list(c.ExceptClients))
	for _, period := range c.Periods {
		if !period.From.IsZero() {
			i.add("starting", period.From.Format(time.RFC3339))
		}
		if !period.Until.IsZero() {
			i.add("until", period.Until.Format(time.RFC3339))
		}
	}
	var sets []string
	for _, set := range c.Tainted {
		sets = append(sets, cmp.Or(strings.Join(set, " and "), "none"))
	}
	i.add("taints", strings.Join(sets, "; or "))
	i.add("example", c.Example.String())
	i.add("was", answer(c.Before))
	i.add("now", answer(c.After))
	return i
}

func answer(a diff.Answer) string {
	text := fmt.Sprintf("%s (%s)", a.Outcome, a.Reason)
	if a.Taints != "" {
		text += ", tainting " + string(a.Taints) + ","
	}
	if a.Rule != "" {
		text += fmt.Sprintf(", rule %q", a.Rule)
	}
	if a.Position != "" {
		text += " at " + a.Position
	}
	return text
}

func (p *Page) setting(s diff.Setting) item {
	i := item{widens: s.Effect.Widens(), text: plain.Text(s.Name) + ": " + s.Effect.String()}
	if s.Effect == diff.Unproven {
		i.text += ", so taken as wider"
	}
	values := func(all []string) string {
		var clipped []string
		for _, value := range all {
			if p.limit > 0 {
				value = plain.Clip(value, maxValue)
			}
			clipped = append(clipped, value)
		}
		return p.list(clipped, 0)
	}
	i.add("removed", values(s.Removed))
	i.add("added", values(s.Added))
	i.add("note", s.Note)
	i.add("at", s.Position)
	return i
}

func (p *Page) past() section {
	s := section{title: fmt.Sprintf("Replay: %d of %s would change", p.Replay.Changed, plain.Count(p.Replay.Replayed, "past decision")), more: p.MoreReplayed}
	if p.Replay.Skipped > 0 {
		s.title += fmt.Sprintf(", and %d could not be replayed", p.Replay.Skipped)
	}
	for _, f := range p.Replay.Flows {
		i := item{widens: f.Kind.Widens(), text: fmt.Sprintf("%s  %s: %s", plain.Text(f.Example.String()), plain.Count(f.Count, "time"), strings.ToLower(title(f.Kind)))}
		if f.Inbound {
			i.text = "inbound to " + i.text
		}
		i.add("tool", f.Tool)
		i.add("was", answer(f.Before))
		i.add("now", answer(f.After))
		s.items = append(s.items, i)
	}
	return s
}
