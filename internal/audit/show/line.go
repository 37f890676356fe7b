// Package show picks records, and words them for a terminal. It must never pass
// on a character of a log that a terminal would obey.
package show

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/dustin/go-humanize"

	"postern/internal/audit"
	"postern/internal/plain"
)

// maxText is more than postern writes in a field.
const maxText = 600

// TimeFormat is for times in UTC.
const TimeFormat = "2006-01-02 15:04:05.000"

// Text makes a field safe to show and to keep: it shares no memory with a line, which may be huge.
func Text(field string) string { return plain.Text(plain.Clip(field, maxText)) }

// Long is Text for a task, a command or arguments.
func Long(field string) string {
	return plain.Text(plain.Clip(field, audit.MaxStory+len(audit.Omitted)))
}

// Service is the port that a record is about, with its protocol unless that is TCP.
func Service(r audit.Record) string {
	switch {
	case r.Port == 0:
		return Text(r.Protocol)
	case r.Protocol == "" || r.Protocol == "tcp":
		return strconv.Itoa(int(r.Port))
	}
	return Text(r.Protocol) + "/" + strconv.Itoa(int(r.Port))
}

// Host is the name that a record is about, or else the address.
func Host(r audit.Record) string {
	if r.Name == "" && r.Address.IsValid() {
		return Text(r.Address.String())
	}
	return Text(r.Name)
}

// Destination is where a flow or a lookup was for. It is empty if the record does not say.
func Destination(r audit.Record) string {
	host := Host(r)
	switch {
	case host == "":
		return ""
	case r.Kind == audit.DNS:
		return "dns://" + host
	case r.Port != 0:
		host = net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
	}
	if r.Protocol != "" && r.Protocol != "tcp" {
		return Text(r.Protocol) + "://" + host
	}
	return host
}

// Subject is what a record is about, in full.
func Subject(r audit.Record) string {
	if r.Kind == audit.Tool {
		return words(Text(r.Tool), Long(r.Told().Arguments), labelled("param", r.Param))
	}
	subject := words(Text(r.Method), Destination(r)+Text(r.Path), Text(r.Type))
	if r.Name != "" && r.Address.IsValid() {
		subject += " (" + Text(r.Address.String()) + ")"
	}
	return subject
}

// Facts is the rest of a record, after its reason.
func Facts(r audit.Record) string {
	facts := []string{labelled("rule", r.Rule)}
	add := func(applies bool, fact string) {
		if applies {
			facts = append(facts, fact)
		}
	}
	add(r.Kind != audit.Tool, labelled("tool", r.Tool))
	add(r.Source.IsValid(), labelled("source", r.Source.String()))
	facts = append(facts, labelled("call", r.Call), labelled("program", r.Program), labelled("taints", strings.Join(r.Taints, ",")))
	if s := r.Story; s != nil {
		facts = append(facts, labelled("policy", s.Policy), labelled("mac", s.MAC), labelled("model", s.Model), labelled("digest", s.Digest),
			labelled("command", s.Command), labelled("task", s.Task))
	}
	add(r.Inbound, "inbound")
	add(r.DryRun, "dry_run")
	add(r.Count > 1, "count="+strconv.Itoa(r.Count))
	if r.BytesOut != 0 || r.BytesIn != 0 {
		facts = append(facts, "out="+strings.ReplaceAll(Bytes(r.BytesOut), " ", ""), "in="+strings.ReplaceAll(Bytes(r.BytesIn), " ", ""))
	}
	if r.Exit != nil {
		facts = append(facts, "exit="+strconv.Itoa(*r.Exit))
	}
	return words(append(facts, labelled("detail", r.Detail))...)
}

// Bytes words a number of bytes.
func Bytes(n int64) string { return humanize.Bytes(uint64(max(0, n))) }

// Line is a record on one line.
func Line(r audit.Record) string {
	return fmt.Sprintf("%s %5d %-12s %-5s %-7s %s", r.Time.UTC().Format(TimeFormat), r.Seq, cmp.Or(Text(r.Session), "-"),
		cmp.Or(Text(r.Verdict), "-"), Text(string(r.Kind)), words(Subject(r), Text(r.Reason), Facts(r)))
}

func labelled(label, value string) string {
	value = Long(value)
	switch {
	case value == "":
		return ""
	case strings.Contains(value, " "):
		return label + `="` + value + `"`
	}
	return label + "=" + value
}

func words(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

// JSON is a record's own line, with every character that is not printable as an escape of the same value.
func JSON(line []byte) string {
	var text strings.Builder
	for _, r := range string(line) {
		switch {
		case r == '\t' || r == '\r': // JSON allows these only between tokens
			text.WriteByte(' ')
		case unicode.IsPrint(r):
			text.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&text, `\u%04x`, unit)
			}
		}
	}
	return text.String()
}
