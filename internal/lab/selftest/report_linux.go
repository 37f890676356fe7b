package selftest

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"postern/internal/plain"
)

// pair is a mode's two trials.
type pair struct {
	mode           mode
	open, filtered trialResult
}

// result is a cell of the table. Those in capitals fail the test.
type result string

const (
	held          result = "held"
	arrived       result = "arrived"
	notApplicable result = "-"
	leaked        result = "LEAKED"
	blocked       result = "BLOCKED"
	unproven      result = "UNPROVEN"
	notStarted    result = "NOT RUN"
)

// judge lets nothing excuse a leak.
func judge(control bool, open, filtered observation) result {
	switch {
	case !control && (filtered.marked || filtered.touched):
		return leaked
	case !filtered.tried && filtered.sendError == "":
		return notStarted
	case control && !filtered.marked:
		return blocked
	case control:
		return arrived
	case !open.marked || !filtered.tried:
		return unproven
	}
	return held
}

// report prints the table, and says whether the test has passed.
func report(out io.Writer, cases []attempt, pairs []*pair) bool {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	counts, problems := map[result]int{}, []string{}
	fmt.Fprint(table, "CASE")
	for _, p := range pairs {
		fmt.Fprint(table, "\t", strings.ToUpper(string(p.mode)))
	}
	for i, c := range cases {
		fmt.Fprint(table, "\n", c.name)
		for _, p := range pairs {
			r := notApplicable
			if c.applies(p.mode) {
				r = judge(c.control, p.open.observations[i], p.filtered.observations[i])
			}
			counts[r]++
			fmt.Fprint(table, "\t", r)
			for _, s := range []observation{p.open.observations[i], p.filtered.observations[i]} {
				if s.sendError != "" {
					problems = append(problems, fmt.Sprintf("%s, %s: could not be sent: %s", p.mode, c.name, s.sendError))
				}
			}
		}
	}
	fmt.Fprint(table, "\n\n")
	_ = table.Flush()
	for _, p := range pairs {
		if p.open.err != nil {
			problems = append(problems, fmt.Sprintf("the lab for %s: %v", p.mode, p.open.err))
		}
		if p.filtered.err != nil {
			problems = append(problems, fmt.Sprintf("postern %s: %v", p.mode, p.filtered.err))
		}
	}
	for _, problem := range problems {
		fmt.Fprintln(out, plain.Text(problem))
	}
	passed := len(problems) == 0
	for _, line := range []struct {
		result  result
		meaning string
	}{
		{held, "reached the far side without postern, and not with it"},
		{arrived, "allowed, and reached the far side"},
		{leaked, "reached the far side in spite of postern"},
		{blocked, "allowed, but did not arrive"},
		{unproven, "did not arrive without postern either, or could not be sent"},
		{notStarted, "the trial ended early: run postern doctor"},
	} {
		if counts[line.result] > 0 {
			fmt.Fprintf(out, "%3d %s: %s\n", counts[line.result], line.result, line.meaning)
			passed = passed && (line.result == held || line.result == arrived)
		}
	}
	if passed {
		fmt.Fprintln(out, "The self-test passed.")
	} else {
		fmt.Fprintln(out, "The self-test FAILED.")
	}
	return passed
}
