package verify

import (
	"fmt"
	"strings"

	"postern/internal/plain"
)

// maxRemarks bounds each list of a result.
const maxRemarks = 20

// Strength is how much a check proves.
type Strength int

// The strengths.
const (
	Altered Strength = iota
	// Consistent is a whole chain, which anyone could have written.
	Consistent
	Partial
	Proven
)

// Result is what a check has found. After a fault, it counts only the records before that.
type Result struct {
	Fault       *Fault `json:"fault,omitempty"`
	Records     uint64 `json:"records"`
	First       uint64 `json:"first"`
	Last        uint64 `json:"last"`
	Checkpoints uint64 `json:"checkpoints"`
	// Head is the hash of the last line.
	Head     string   `json:"head,omitempty"`
	Proven   []string `json:"proven,omitempty"`
	Unproven []string `json:"unproven,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	Strength Strength `json:"-"`
}

// Verdict is the result in one line.
func (r Result) Verdict() string {
	if r.Fault != nil {
		return plain.Text("ALTERED: " + r.Fault.Place + ": " + r.Fault.Cause)
	}
	return fmt.Sprintf("ok: the chain is whole from record %d to %d, with %s", r.First, r.Last, plain.Count(int(r.Checkpoints), "checkpoint"))
}

// Remarks is what else there is to say, one thing to a line.
func (r Result) Remarks() (lines []string) {
	for i, list := range [][]string{r.Proven, r.Unproven, r.Notes} {
		for _, remark := range list {
			lines = append(lines, [...]string{"proven: ", "not proven: ", "note: "}[i]+plain.Text(remark))
		}
	}
	if r.Head != "" {
		lines = append(lines, "head: "+r.Head)
	}
	return lines
}

func (r Result) String() string {
	return strings.Join(append([]string{r.Verdict()}, r.Remarks()...), "\n") + "\n"
}

func remark(list []string, text string) []string {
	switch {
	case len(list) < maxRemarks:
		return append(list, text)
	case len(list) == maxRemarks:
		return append(list, "more of this kind, which is not listed")
	}
	return list
}

func (c *Checker) note(text string) { c.result.Notes = remark(c.result.Notes, text) }

// doubt records a gap in the proof that an honest log can have.
func (c *Checker) doubt(seq uint64, format string, args ...any) {
	c.doubts++
	c.result.Unproven = remark(c.result.Unproven, fmt.Sprintf(format, args...))
	if c.Strict {
		c.fail(seq, c.path, format+" (--strict)", args...)
	}
}

func areRecords(first, last uint64) string {
	if first >= last {
		return fmt.Sprintf("record %d is", last)
	}
	return fmt.Sprintf("records %d to %d are", first, last)
}
