package lint

import (
	"fmt"
	"slices"

	"postern/internal/lang/outline"
)

const httpsPort = 443

// checkOverlaps finds the entries that have no effect. One that is marked
// explains no other, so all of them can be removed together; and the last
// written are tried first, so of two equals the first stays.
func (l *linter) checkOverlaps() {
	for _, r := range slices.Backward(l.rules) {
		l.markEntries(r)
	}
	uses := map[outline.Place]int{}
	for _, r := range l.rules {
		for _, list := range r.Entries {
			for _, place := range list.Places {
				uses[place]++
			}
		}
	}
	removal := func(place outline.Place, r *rule) string {
		if uses[place] > 1 {
			return fmt.Sprintf("the local that holds it is used elsewhere too, so give %s a list without it", r)
		}
		return "remove it from " + r.String()
	}
	for _, r := range l.rules {
		if l.reportWhole(r) {
			continue
		}
		for i := range r.entries {
			if e := &r.entries[i]; e.place == r.File && e.flaw != pointlessLimit { // a list is kept by others, or for several rules
				continue
			} else if e.by != nil {
				predicate, fix := e.describe(e.by.cite(), removal(e.place, r))
				l.reportEntry(e.flaw, e, predicate, fix)
			} else if e.flaw != "" {
				l.reportEntry(e.flaw, e, "never matches: the rule's own except takes all of it out", "narrow except, or "+removal(e.place, r))
			}
		}
		for i, d := range r.except.members {
			if place := r.Places("except")[i]; !r.destinations.overlaps(d) {
				l.report(redundant, place, r.Place, fmt.Sprintf("except %q takes nothing out of %s", d, r),
					"except holds for its own rule alone: correct it, or write a deny rule, or "+removal(place, r))
			}
		}
	}
}

func (l *linter) markEntries(r *rule) {
	effects := map[*rule]ID{r: redundant}
	firsts := make(map[destination]*entry, len(r.entries))
	for i := range r.entries {
		e := &r.entries[i]
		if first := firsts[e.destination]; first != nil {
			e.flaw, e.by = redundant, first
			continue
		}
		firsts[e.destination] = e
		if r.except.holds(e.destination) {
			e.flaw = shadowed
			continue
		}
		for wider := range l.holding(e.destination) {
			q := wider.rule
			if wider == e || wider.flaw == redundant || q.strength < r.strength {
				continue
			}
			effect, known := effects[q]
			if !known {
				effect = q.effectOn(r)
				effects[q] = effect
			}
			if effect == "" || q.grants() && !opens(wider.destination, e.destination) || q != r && q.except.overlaps(e.destination) {
				continue
			}
			if severity := []ID{"", redundant, pointlessLimit, shadowed}; slices.Index(severity, effect) > slices.Index(severity, e.flaw) {
				e.flaw, e.by = effect, wider
			}
		}
	}
}

// effectOn says what r, which is at least as strong, makes of other wherever both list a destination.
func (r *rule) effectOn(other *rule) ID {
	limited := r.strength == allow && other.Requests != nil
	spans := r.spansServices(other)
	opensHTTPS := limited && r.TCP && r.Ports.Contains(httpsPort) && other.Ports.Contains(httpsPort)
	switch {
	case !spans && !opensHTTPS, !r.spansSources(other), !r.spansTools(other), !r.spansAnswers(other), !r.spansRequests(other):
		return ""
	case other.DirectDNS && !r.DirectDNS, !r.spansTaints(other):
		return ""
	case r.strength > other.strength && other.grants() && r.Requests != nil:
		return "" // other still admits the connection
	case r.strength > other.strength:
		return shadowed
	case limited && !other.spansRequests(r):
		return pointlessLimit
	case !spans, r.Git != other.Git, r.Timeout != other.Timeout:
		return ""
	case r.strength == allow && (other.Inspect && !r.Inspect || r.sources.empty() && r.Clients == nil && (!other.sources.empty() || other.Clients != nil)):
		// Naming a client in an allow rule is also what lets it use a gateway's listeners.
		return ""
	}
	return redundant
}

func (e *entry) describe(cause, removal string) (predicate, fix string) {
	switch e.flaw {
	case shadowed:
		return "never decides a flow: " + cause + " always wins", fmt.Sprintf("carve it out of %s with except, or %s", e.by.rule, removal)
	case pointlessLimit:
		return "has its requests limited in vain: " + cause + " admits more of them",
			fmt.Sprintf("take it out of %s, with except if need be, or %s", e.by.rule, removal)
	}
	predicate = "adds nothing to " + cause
	if e.mayBeOwn() {
		predicate += ", unless it is an address of the machine that runs postern"
	}
	return predicate, removal
}

// mayBeOwn marks a single address that its wider CIDR would not open if it were the appliance's.
func (e *entry) mayBeOwn() bool {
	return e.by.rule.grants() && e.cidr.IsSingleIP() && e.by.cidr != e.cidr
}

// reportWhole makes one finding for a rule that another rule explains entirely.
func (l *linter) reportWhole(r *rule) bool {
	first := &r.entries[0]
	if !all(r.entries, func(e entry) bool {
		return e.by != nil && e.flaw == first.flaw && e.by.rule == first.by.rule && e.by.rule != r && !e.mayBeOwn()
	}) {
		return false
	}
	predicate, fix := first.describe(fmt.Sprintf("%s at %s", first.by.rule, first.by.rule.Place), "remove "+r.String())
	l.report(first.flaw, r.Place, r.Place, r.String()+" "+predicate, fix)
	return true
}
