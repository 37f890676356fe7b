package agent

import (
	"fmt"
	"slices"
	"strings"

	"postern/agent/internal/executor"
	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/internal/plain"
	"postern/internal/supervisor"
	"postern/internal/tool/toolguard"
)

// report puts the end of a call into words.
type report struct {
	tool           *tooling.Tool
	status         int
	output, errors string
	// own holds remarks in postern's words alone. Those in quoting hold names that the tool chose.
	own, quoting []string
	refusedFlows bool
}

func (r *report) note(text string) { r.own = append(r.own, text) }

// take cleans an outcome, and returns one match for each signature in it.
func (r *report) take(o executor.Outcome, set signature.Set) []signature.Match {
	limit := int(r.tool.MaxOutput)
	output, errors := toolguard.Clean(set, string(o.Output), limit), toolguard.Clean(set, string(o.Errors), limit)
	r.status, r.output, r.errors = o.Status, output.Text, errors.Text
	if o.Truncated || output.Cut || errors.Cut {
		r.note(fmt.Sprintf("the output was cut at %d bytes (max_output)", limit))
	}
	notes := o.Notes
	if o.Session != nil {
		if refused := supervisor.Refusals(o.Session); refused != "" {
			notes, r.refusedFlows = append(notes, strings.TrimSpace(refused)), true
		}
	}
	for _, text := range notes {
		r.quoting = append(r.quoting, toolguard.Clean(set, text, len(text)).Text)
	}

	matches := slices.Concat(output.Matches, errors.Matches)
	slices.SortFunc(matches, func(a, b signature.Match) int { return strings.Compare(a.Name, b.Name) })
	matches = slices.CompactFunc(matches, func(a, b signature.Match) bool { return a.Name == b.Name })
	for _, m := range matches {
		if m.Technique {
			r.note("the output matches the signature " + m.Name + ", and may be an attempt to make the model leak data")
		} else {
			r.note("a match of the signature " + plain.Text(m.Name) + " was masked")
		}
	}
	return matches
}

func (r *report) result() tooling.Result {
	lines := []string{fmt.Sprintf("postern: tool %s ended with status %d.", r.tool.Name, r.status)}
	for _, text := range r.own {
		lines = append(lines, "postern: "+text+".")
	}
	data := []string{strings.TrimSuffix(r.output, "\n")}
	if r.errors != "" {
		data = append(data, "[standard error]", strings.TrimSuffix(r.errors, "\n"))
	}
	if text := strings.TrimPrefix(strings.Join(append(data, r.quoting...), "\n"), "\n"); text != "" {
		lines = append(lines, toolguard.Untrusted(text))
	} else {
		lines = append(lines, "It printed nothing.")
	}
	return tooling.Result{Status: r.status, Output: r.output, Errors: r.errors, Notes: slices.Concat(r.own, r.quoting), Report: strings.Join(lines, "\n")}
}
