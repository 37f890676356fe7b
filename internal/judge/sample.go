package judge

import (
	"slices"

	"postern/internal/lang/outline"
	"postern/rules"
)

// Sample stands in for a long list of pinned names, so that the work for a flow is bounded by
// the policy, and not by how many names a client has looked up. It changes no plan.
type Sample struct {
	policy *rules.Policy
	names  []rules.Name
}

// Sample keeps the latest of each set of names that the policy cannot tell apart.
// known remembers their likenesses from call to call, and must be for this policy alone.
func (j Judge) Sample(pinned []rules.Name, known map[rules.Name]outline.Likeness) *Sample {
	sample, seen := &Sample{policy: j.Policy}, map[outline.Likeness]bool{}
	for _, name := range slices.Backward(pinned) {
		likeness, ok := known[name]
		if !ok {
			likeness = j.Policy.Likeness(name)
			known[name] = likeness
		}
		if !seen[likeness] {
			seen[likeness] = true
			sample.names = append(sample.names, name)
		}
	}
	slices.Reverse(sample.names)
	return sample
}

// distinct lists the pinned names that must be put to the policy, the oldest first.
func (j Judge) distinct(q *Question) []rules.Name {
	if q.Sample == nil || q.Sample.policy != j.Policy {
		return q.Pinned
	}
	return q.Sample.names
}

// meanings is distinct, unless an operator's approvals could tell the names apart.
func (j Judge) meanings(q *Question) []rules.Name {
	names := j.distinct(q)
	if len(names) < len(q.Pinned) && slices.ContainsFunc(names, func(name rules.Name) bool { return j.Policy.Decide(q.flow(name)).Verdict == rules.Ask }) {
		return q.Pinned
	}
	return names
}
