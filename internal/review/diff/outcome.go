package diff

import (
	"postern/internal/lang/outline"
	"postern/rules"
)

// Outcome is what a client meets.
type Outcome uint8

// An inspected flow carries nothing but HTTP requests, each of which has an outcome of its own.
const (
	killed Outcome = iota
	dryRunKilled
	refused
	askedInspected
	asked
	allowedInspected
	allowed
)

// OutcomeOf leaves out a decision's grounds, which a rewrite may change.
func OutcomeOf(d rules.Decision) Outcome {
	switch inspected := d.Inspect == rules.InspectAll; {
	case d.Verdict == rules.Allow && inspected:
		return allowedInspected
	case d.Verdict == rules.Allow:
		return allowed
	case d.Verdict == rules.Ask && inspected:
		return askedInspected
	case d.Verdict == rules.Ask:
		return asked
	case d.Verdict != rules.Kill:
		return refused
	case d.DryRun:
		return dryRunKilled
	}
	return killed
}

// Grants reports whether the client can get through, with approval or without.
func (o Outcome) Grants() bool { return o > refused }

func (o Outcome) String() string {
	return [...]string{"kill", "dry_run", "deny", "ask_inspected", "ask", "allow_inspected", "allow"}[o]
}

// MarshalText gives the outcome's code.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// Kind is a sort of change. The zero Kind is no change.
type Kind uint8

// The kinds, in the order in which a reviewer should read them.
const (
	Reachable Kind = iota + 1
	Askable
	NoLongerInspected
	NoLongerTaints
	NoLongerKilled
	NeedsApproval
	Taints
	Inspected
	Unreachable
	Killed
)

// KindOf names the step from one outcome to another.
func KindOf(before, after Outcome) Kind {
	switch {
	case before == after:
		return 0
	case before == allowedInspected && after == allowed, before == askedInspected && after == asked:
		return NoLongerInspected
	case before == allowed && after == allowedInspected, before == asked && after == askedInspected:
		return Inspected
	case after > asked:
		return Reachable
	case after.Grants() && !before.Grants(), after == asked && before == allowedInspected: // which let only HTTP through
		return Askable
	case after.Grants():
		return NeedsApproval
	case after > before:
		return NoLongerKilled
	case after == killed || before == refused:
		return Killed
	}
	return Unreachable
}

// Widens reports whether the change leaves a client more room.
func (k Kind) Widens() bool { return k != 0 && k <= NoLongerKilled }

func (k Kind) String() string {
	return [...]string{"", "reachable", "askable", "no_longer_inspected", "no_longer_taints", "no_longer_killed", "needs_approval", "taints", "inspected", "unreachable", "killed"}[k]
}

// MarshalText gives the kind's code.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// step is what the old and the new policy say to one question.
type step [2]rules.Decision

func (s step) kind() Kind {
	switch kind := KindOf(OutcomeOf(s[0]), OutcomeOf(s[1])); {
	case kind.Widens() || !OutcomeOf(s[1]).Grants():
		return kind
	case !s[1].Taints.Covers(s[0].Taints):
		return NoLongerTaints
	case kind == 0 && s[0].Taints != s[1].Taints:
		return Taints
	default:
		return kind
	}
}

// withTaints adds what a flow would give its session.
func withTaints(policy *rules.Policy, f rules.Flow, d rules.Decision) rules.Decision {
	if OutcomeOf(d).Grants() {
		policy.Givers(f, d.Inspect, func(_ string, gives outline.Taints) { d.Taints = d.Taints.With(gives) })
	}
	return d
}

func (s step) amongRefusals() bool { return max(OutcomeOf(s[0]), OutcomeOf(s[1])) <= refused }

// follows reports whether s is a side effect of another change, and not worth a
// line of its own. What widens never hides behind what narrows.
func (s step) follows(cause Kind) bool {
	return s.kind() == cause || cause != 0 && s.amongRefusals() && (cause.Widens() || !s.kind().Widens())
}

// grounds names what is behind each decision, as far as that sets changes apart.
func (s step) grounds() (names [2]string) {
	for side, d := range s {
		opened := side == 0 && OutcomeOf(s[1]) > refused
		if OutcomeOf(d) > refused || d.Forbids() || d.Verdict == rules.Kill && !opened {
			names[side] = d.Rule
		}
	}
	return names
}
