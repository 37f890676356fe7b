package judge

import "postern/rules"

// Review asks a live flow's question again, and reports whether the flow may go on.
// What began unread cannot be read from the middle, so it may not if the new plan needs more of it.
func (j Judge) Review(old Plan) (now Plan, stands bool) {
	now = j.Ask(old.Question)
	switch {
	case now.Verdict != rules.Allow, now.Carry == ReadBody:
		return now, false
	case now.Carry == old.Carry && now.Carry != Peek, old.Carry == Resolve, old.Carry == ReadFirst:
		return now, true
	case now.Carry == ReadFirst, now.Carry == Inspect:
		return now, false
	case now.Carry != Peek:
		return now, true
	case old.Carry == Peek:
		return now, now.Inspect <= old.Inspect
	}
	// Nobody read its name, so it may have meant any that was pinned to its address.
	j.decideAs(&now, rules.Name{}, false)
	j.weighPinned(&now, false)
	if now.lacksOnlyARule() {
		j.monitor(&now)
	}
	return now, now.Verdict == rules.Allow && now.Inspect == rules.InspectNone
}
