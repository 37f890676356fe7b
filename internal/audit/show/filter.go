package show

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/idna"

	"postern/internal/audit"
	"postern/internal/plain"
)

// Query is filters as they were typed. A record must match each, and any one entry of a list is enough.
type Query struct {
	Verdicts, Kinds, Sessions, Rules, Reasons, Tools, Calls []string
	Names, Addresses, Sources                               []string
	Ports                                                   []uint
	Since, Until                                            string
}

// Filter picks records. It must see all of a log's, in order.
type Filter struct {
	// Words is the filter as flags, or empty if there are none.
	Words string

	tests   []func(audit.Record) bool
	clients *clients
}

// Matches reports whether a record is wanted.
func (f Filter) Matches(r audit.Record) bool {
	return !slices.ContainsFunc(f.tests, func(matches func(audit.Record) bool) bool { return !matches(r) })
}

func (f *Filter) add(flag string, texts []string, matches func(audit.Record) bool) {
	f.tests, f.Words = append(f.tests, matches), strings.TrimSpace(f.Words+" "+flag+" "+plain.Word(strings.Join(texts, ",")))
}

// Compile checks the query. Durations count back from now.
func (q Query) Compile(now time.Time) (Filter, error) {
	var f Filter
	if q.Sessions != nil { // first, since it learns from records that other filters leave out
		f.clients = newClients(q.Sessions)
		f.add("--session", q.Sessions, f.clients.matches)
	}
	if q.Kinds == nil {
		f.tests = append(f.tests, func(r audit.Record) bool { return r.Kind != audit.Checkpoint })
	}
	kinds := []string{string(audit.Session), string(audit.DNS), string(audit.Flow), string(audit.HTTP), string(audit.Tool), string(audit.Policy), string(audit.Checkpoint)}
	err := errors.Join(
		anyOf(&f, "--verdict", q.Verdicts, among("allow", "ask", "deny", "kill"), func(r audit.Record, v string) bool { return r.Verdict == v }),
		anyOf(&f, "--kind", q.Kinds, among(kinds...), func(r audit.Record, kind string) bool { return string(r.Kind) == kind }),
		anyOf(&f, "--call", q.Calls, asTyped, func(r audit.Record, id string) bool { return strings.EqualFold(r.Call, id) }),
		anyOf(&f, "--rule", q.Rules, asTyped, func(r audit.Record, rule string) bool { return strings.EqualFold(r.Rule, rule) }),
		anyOf(&f, "--reason", q.Reasons, asTyped, func(r audit.Record, code string) bool { return strings.EqualFold(r.Reason, code) }),
		anyOf(&f, "--tool", q.Tools, asTyped, func(r audit.Record, tool string) bool { return strings.EqualFold(r.Tool, tool) }),
		anyOf(&f, "--name", q.Names, namePattern, func(r audit.Record, pattern string) bool {
			matches, _ := path.Match(pattern, strings.ReplaceAll(r.Name, "/", "?")) // namePattern has tried it
			return matches && r.Name != ""
		}),
		anyOf(&f, "--address", q.Addresses, network, func(r audit.Record, p netip.Prefix) bool { return p.Contains(r.Address) }),
		anyOf(&f, "--source", q.Sources, network, func(r audit.Record, p netip.Prefix) bool { return p.Contains(r.Source) }),
		anyOf(&f, "--since", listOf(q.Since), moment(now), func(r audit.Record, t time.Time) bool { return !r.Time.Before(t) }),
		anyOf(&f, "--until", listOf(q.Until), moment(now), func(r audit.Record, t time.Time) bool { return r.Time.Before(t) }),
	)
	if q.Ports != nil {
		f.add("--port", strings.Fields(strings.Trim(fmt.Sprint(q.Ports), "[]")), func(r audit.Record) bool { return slices.Contains(q.Ports, uint(r.Port)) })
	}
	return f, err
}

func anyOf[T any](f *Filter, flag string, texts []string, parse func(string) (T, error), matches func(audit.Record, T) bool) error {
	var values []T
	for _, text := range texts {
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("%s %q: %w", flag, text, err)
		}
		values = append(values, value)
	}
	if values != nil {
		f.add(flag, texts, func(r audit.Record) bool {
			return slices.ContainsFunc(values, func(value T) bool { return matches(r, value) })
		})
	}
	return nil
}

func listOf(text string) []string {
	if text == "" {
		return nil
	}
	return []string{text}
}

func asTyped(text string) (string, error) { return text, nil }

func among(known ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		text = strings.ToLower(text)
		if !slices.Contains(known, text) {
			return "", errors.New("write one of " + strings.Join(known, ", "))
		}
		return text, nil
	}
}

func namePattern(text string) (string, error) {
	pattern, err := idna.Punycode.ToASCII(strings.ToLower(strings.TrimSuffix(text, ".")))
	if _, bad := path.Match(pattern, ""); err != nil || bad != nil || strings.ContainsAny(pattern, "/:") {
		return "", errors.New("write a name, such as example.com or '*.example.com'")
	}
	return pattern, nil
}

func network(text string) (netip.Prefix, error) {
	if a, err := netip.ParseAddr(text); err == nil {
		return a.Unmap().Prefix(a.Unmap().BitLen())
	}
	p, err := netip.ParsePrefix(text)
	if err != nil {
		return p, errors.New("write an address or a CIDR")
	}
	return p, nil
}

func moment(now time.Time) func(string) (time.Time, error) {
	return func(text string) (time.Time, error) {
		if ago, err := time.ParseDuration(text); err == nil {
			return now.Add(-ago.Abs()), nil
		}
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
			if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
				return t, nil
			}
		}
		return now, errors.New("write a time in UTC, such as '2026-01-31 22:00', or how long ago, such as 90m or 48h")
	}
}
