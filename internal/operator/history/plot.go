package history

import (
	"time"

	"postern/internal/audit"
)

const bars = 60

// Bar counts the verdicts of one step of time. A dry run's kill counts as the refusal that it is.
type Bar struct {
	Allow int `json:"allow,omitempty"`
	Ask   int `json:"ask,omitempty"`
	Deny  int `json:"deny,omitempty"`
	Kill  int `json:"kill,omitempty"`
}

// Plot is the verdicts from Start until now.
type Plot struct {
	Start       time.Time `json:"start"`
	StepSeconds int       `json:"step_s"`
	Bars        [bars]Bar `json:"bars"`
}

// counts is a ring in which each place knows its step, so that idle time needs no upkeep.
type counts [bars]struct {
	step uint64
	Bar
}

func stepAt(t time.Time, step time.Duration) uint64 {
	return uint64(max(bars, t.UnixNano()/int64(step)))
}

func (c *counts) add(r *audit.Record, step time.Duration) {
	n := stepAt(r.Time, step)
	place := &c[n%bars]
	if place.step != n {
		place.step, place.Bar = n, Bar{}
	}
	switch {
	case r.Verdict == "allow":
		place.Allow += r.Count
	case r.Verdict == "ask":
		place.Ask += r.Count
	case killed(r):
		place.Kill += r.Count
	default:
		place.Deny += r.Count
	}
}

func (c *counts) plot(now time.Time, step time.Duration) Plot {
	first := stepAt(now, step) - bars + 1
	p := Plot{Start: time.Unix(0, int64(first)*int64(step)), StepSeconds: int(step.Seconds())}
	for i := range uint64(bars) {
		if place := c[(first+i)%bars]; place.step == first+i {
			p.Bars[i] = place.Bar
		}
	}
	return p
}
