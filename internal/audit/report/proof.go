package report

import (
	"cmp"
	"fmt"
	"slices"

	"postern/internal/audit/verify"
)

// maxChecks is how many logs have their check set out.
const maxChecks = 5

// Proof is what the checks of the logs have found.
type Proof struct {
	// weakest holds the checks that prove least, the worst first.
	weakest []checked
	logs    [verify.Proven + 1]int
}

type checked struct {
	name string
	verify.Result
}

func (p *Proof) add(name string, result verify.Result) {
	p.logs[result.Strength]++
	p.weakest = append(p.weakest, checked{name, result})
	slices.SortStableFunc(p.weakest, func(a, b checked) int { return cmp.Compare(a.Strength, b.Strength) })
	p.weakest = p.weakest[:min(len(p.weakest), maxChecks)]
}

// Weakest is the check that proves least, and so stands for all.
func (p *Proof) Weakest() verify.Result { return p.weakest[0].Result }

func (p *Proof) count() (logs int) {
	for _, n := range p.logs {
		logs += n
	}
	return logs
}

// headline says in one line how far the report can be trusted.
func (p *Proof) headline() string {
	strength := p.Weakest().Strength
	text := [...]string{
		verify.Altered:    "ALTERED: this includes records that cannot be trusted",
		verify.Consistent: "Not proven: the chain is whole, but no key or head was checked, so a rewrite would not show",
		verify.Partial:    "Partly proven: a key or a head covers some records, but not all",
		verify.Proven:     "Proven: a key or a head covers every record",
	}[strength]
	if p.count() > 1 {
		text += fmt.Sprintf(" (%d of %d logs)", p.logs[strength], p.count())
	}
	return text
}
