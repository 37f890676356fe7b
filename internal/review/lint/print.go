package lint

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"postern/internal/plain"
)

const jsonVersion = 1

// WriteText writes the findings that are not silenced, and a last line that begins with ok or FAIL.
func (r *Report) WriteText(w io.Writer, passed bool) error {
	out := bufio.NewWriter(w)
	silenced := 0
	for _, f := range r.Findings {
		if f.Silenced != "" {
			silenced++
			continue
		}
		fmt.Fprintf(out, "%s: %s: %s [%s]\n%s  fix: %s\n\n", plain.Text(f.Place.String()), f.ID.Level(), f.Message, f.ID, f.snippet, f.Fix)
	}
	if r.unlisted > 0 {
		fmt.Fprintf(out, "and %d more\n\n", r.unlisted)
	}
	if passed {
		fmt.Fprintf(out, "ok: %s in %s", plain.Count(r.rules, "rule"), plain.Count(r.files, "file"))
	} else {
		fmt.Fprintf(out, "FAIL: %s", plain.Count(r.Count(Error), "error"))
	}
	if n := r.Count(Warning); n > 0 {
		fmt.Fprintf(out, ", %s", plain.Count(n, "warning"))
	}
	if n := r.Count(Note); n > 0 {
		fmt.Fprintf(out, ", %s", plain.Count(n, "note"))
	}
	if silenced > 0 {
		fmt.Fprintf(out, ", %d silenced", silenced)
	}
	fmt.Fprintln(out)
	return out.Flush()
}

// WriteJSON writes every finding.
func (r *Report) WriteJSON(w io.Writer, passed bool) error {
	type finding struct {
		ID       ID     `json:"id"`
		Level    Level  `json:"level"`
		File     string `json:"file"`
		Line     int32  `json:"line"`
		Column   int32  `json:"column"`
		Message  string `json:"message"`
		Fix      string `json:"fix"`
		Silenced string `json:"silenced,omitempty"`
	}
	findings := make([]finding, len(r.Findings))
	for i, f := range r.Findings {
		findings[i] = finding{f.ID, f.ID.Level(), f.Place.File, f.Place.Line, f.Place.Column, f.Message, f.Fix, f.Silenced}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		Version  int       `json:"version"`
		OK       bool      `json:"ok"`
		Errors   int       `json:"errors"`
		Warnings int       `json:"warnings"`
		Findings []finding `json:"findings"`
	}{jsonVersion, passed, r.Count(Error), r.Count(Warning), findings})
}
