package judge_test

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/judge"
	"postern/rules"
)

// twin tells the manual's story of one visit from start to end, slowly, with none of the judge's code.
type twin struct {
	policy   *rules.Policy
	visit    judge.Visit
	approved map[judge.Approval]bool
	// live says that the visit is a flow that is under way: nothing is looked up, and nobody is asked.
	live bool

	// firstHold is the first decision that waited for an operator.
	firstHold rules.Decision
	// named says that postern was given the name, and not the address.
	named bool
	// read says that the client's opening was read, and inspected that its TLS was opened.
	read, inspected bool
}

func (w *twin) flow(name rules.Name, a netip.Addr) rules.Flow {
	return rules.Flow{Source: w.visit.Source, Name: name, Address: a, Port: w.visit.Port, Protocol: w.visit.Protocol}
}

func approvedAs(d rules.Decision) rules.Decision {
	d.Verdict, d.Reason = rules.Allow, "approved"
	return d
}

func (w *twin) lookup(a netip.Addr) rules.Decision {
	d := w.policy.DecideLookup(rules.Flow{Source: w.visit.Source, Name: w.visit.Name, Address: a})
	if d.Verdict == rules.Ask && w.approved[judge.Approval{Name: w.visit.Name}] {
		return approvedAs(d)
	}
	// The session has yet to be forgiven a search suffix, so any will do.
	for text := w.visit.Name.String(); d.Verdict == rules.Kill && d.Reason != "kill_rule" && strings.Contains(text, "."); {
		text = text[:strings.LastIndex(text, ".")]
		if w.policy.DecideLookup(rules.Flow{Source: w.visit.Source, Name: name(text)}).Verdict != rules.Kill {
			return rules.Decision{Reason: "search_suffix"}
		}
	}
	return d
}

func (w *twin) decide(f rules.Flow) rules.Decision {
	d := w.policy.Decide(f)
	shown := w.shown(f)
	if d.Verdict == rules.Ask && (w.approved[shown] || shown.Method == "" && w.approved[judge.Approval{Address: f.Address, Port: f.Port, Protocol: f.Protocol}]) {
		return approvedAs(d)
	}
	return d
}

// shown is what an operator would be asked about.
func (w *twin) shown(f rules.Flow) judge.Approval {
	a := judge.Approval{Name: f.Name, Port: f.Port, Protocol: f.Protocol}
	switch {
	case !f.Name.IsValid():
		a.Address = f.Address
	case f.Method != "" && w.policy.Decide(w.flow(f.Name, f.Address)).Verdict == rules.Allow:
		a.Method, a.Path = f.Method, f.Path
	case f.Address.IsPrivate() && w.policy.Decide(w.flow(rules.Name{}, f.Address)).Verdict == rules.Ask:
		a.Address = f.Address
	}
	return a
}

// settled has an operator approve whatever a step is held for.
func (w *twin) settled(step func() (rules.Flow, rules.Decision)) (rules.Flow, rules.Decision) {
	for {
		f, d := step()
		if d.Verdict != rules.Ask || w.live {
			return f, d
		}
		if w.firstHold.Verdict != rules.Ask {
			w.firstHold = d
		}
		w.approved = maps.Clone(w.approved)
		w.approved[w.shown(f)] = true
		if f.Name.IsValid() {
			w.approved[judge.Approval{Name: f.Name}] = true
		}
	}
}

func (w *twin) settle(f rules.Flow) (rules.Flow, rules.Decision) {
	return w.settled(func() (rules.Flow, rules.Decision) { return f, w.decide(f) })
}

func (w *twin) pinned() []rules.Name {
	if w.visit.Name.IsValid() {
		return append(slices.Clone(w.visit.Pinned), w.visit.Name)
	}
	return w.visit.Pinned
}

// candidates lists what a flow to the address could mean: its names, the newest first, and then none.
func (w *twin) candidates() (list []rules.Flow) {
	for _, name := range slices.Backward(w.pinned()) {
		list = append(list, w.flow(name, w.visit.Address))
	}
	return append(list, w.flow(rules.Name{}, w.visit.Address))
}

// worst takes the first candidate of the first kind that there is.
func (w *twin) worst() (rules.Flow, rules.Decision) {
	addressAllowed := w.decide(w.flow(rules.Name{}, w.visit.Address)).Verdict == rules.Allow
	for _, is := range []func(rules.Decision) bool{
		func(d rules.Decision) bool { return d.Reason == "kill_rule" },
		func(d rules.Decision) bool { return d.Reason == "deny_rule" },
		func(d rules.Decision) bool { return d.Reason == "quic" && addressAllowed },
		func(d rules.Decision) bool { return d.Verdict == rules.Allow && d.Inspect == rules.InspectAll },
		func(d rules.Decision) bool { return d.Verdict == rules.Allow && d.Inspect == rules.InspectTLS },
		func(d rules.Decision) bool { return d.Verdict == rules.Allow },
		func(d rules.Decision) bool { return d.Verdict == rules.Ask },
		func(d rules.Decision) bool { return d.Reason == "quic" },
	} {
		for _, f := range w.candidates() {
			if d := w.decide(f); is(d) {
				return f, d
			}
		}
	}
	return w.candidates()[0], w.decide(w.candidates()[0])
}

func (w *twin) web() bool {
	return w.visit.Protocol == rules.TCP && (w.visit.Port == 80 || w.visit.Port == 443)
}

func (w *twin) syn() (rules.Flow, rules.Decision) {
	if list := w.candidates(); w.web() {
		for _, f := range slices.Concat(list[len(list)-1:], list) {
			if d := w.decide(f); d.Verdict == rules.Allow {
				return f, d
			}
		}
	}
	return w.worst()
}

func (w *twin) refuse(d rules.Decision, why rules.Reason) rules.Decision {
	switch {
	case d.Reason == "kill_rule":
		return d
	case d.Verdict == rules.Kill:
		d.Reason = why
		return d
	}
	return rules.Decision{Reason: why}
}

// resolve is what happens before there is a flow to an address. It reports whether the visit goes on.
func (w *twin) resolve() (rules.Decision, bool) {
	v, none := w.visit, netip.Addr{}
	w.named = v.Way == judge.Proxied
	if !w.named {
		d := w.lookup(none)
		w.named = d.Verdict == rules.Ask && v.Protocol != 0
		if d.Verdict == rules.Allow {
			d = w.lookup(v.Address)
		}
		if !w.named {
			return d, d.Verdict == rules.Allow && v.Protocol != 0
		}
	}
	_, d := w.settle(w.flow(v.Name, none))
	hopeful := d.Reason != "deny_rule" && d.Reason != "kill_rule" && w.policy.AllowsAddressesOn(v.Protocol, v.Port) && w.lookup(none).Verdict == rules.Allow
	if d.Verdict != rules.Allow && !hopeful {
		return d, false
	}
	d = w.lookup(none)
	if d.Verdict == rules.Allow {
		d = w.lookup(v.Address)
	}
	return d, d.Verdict == rules.Allow
}

// end gives the decision with which the visit ends.
func (w *twin) end() rules.Decision {
	v := w.visit
	if v.Name.IsValid() && !w.live {
		if d, goesOn := w.resolve(); !goesOn {
			return d
		}
	}
	nameless := w.flow(rules.Name{}, v.Address)
	var f rules.Flow
	var d rules.Decision
	if w.named {
		f, d = w.settle(w.flow(v.Name, v.Address))
	} else {
		f, d = w.settled(w.syn)
	}
	if d.Verdict != rules.Allow || v.Protocol != rules.TCP {
		return d
	}

	byAddress, needsName := !w.named && w.decide(nameless).Verdict == rules.Allow, !w.named && w.web() && f.Name.IsValid()
	if needsName && (v.Way == judge.Proxied || !v.Name.IsValid() || v.Opening == judge.Opaque) {
		return w.refuse(w.decide(nameless), "name_required")
	}
	w.read = w.read || v.Untunnelled || !byAddress || d.Inspect != rules.InspectNone || w.web() && w.policy.RefusesByName()
	switch states := v.Name.IsValid() && v.Opening != judge.Opaque; {
	case w.read && states:
		f, d = w.settle(w.flow(v.Name, v.Address))
	case byAddress:
		return d
	}
	switch {
	case d.Verdict != rules.Allow, d.Inspect == rules.InspectNone:
		return d
	case v.Opening == judge.Opaque && d.Inspect == rules.InspectAll:
		return w.refuse(d, "not_inspectable")
	case v.Opening == judge.Opaque:
		return d
	}
	w.inspected = v.Opening == judge.TLS
	switch {
	case w.inspected && !v.Name.IsValid(): // its request has only the address as its Host
		return w.refuse(w.decide(nameless), "name_required")
	case d.Inspect == rules.InspectAll:
		f.Method, f.Path = v.Method, v.Path
		_, d = w.settle(f)
	}
	return d
}

// survives reports whether the allowed visit that w has told of goes on under another policy.
func (w *twin) survives(policy *rules.Policy) bool {
	again := twin{policy: policy, visit: w.visit, approved: w.approved, live: true, named: w.named, read: w.read}
	if w.read || w.visit.Protocol != rules.TCP {
		return again.end().Verdict == rules.Allow && (w.inspected || !again.inspected)
	}
	// Nobody knows which name it meant, if any.
	f, d := again.syn()
	if d.Verdict != rules.Allow || again.web() && f.Name.IsValid() {
		return false
	}
	_, d = again.worst()
	return d.Verdict == rules.Allow && d.Inspect == rules.InspectNone
}
