package lint

import (
	"fmt"
	"net/netip"
	"slices"

	"postern/rules"
)

// checkUndercuts finds domain rules that an address rule defeats. Where a name
// leads is known only from resolves_to and from zones' records; a wide CIDR is
// taken to hold any other.
func (l *linter) checkUndercuts() {
	var wide []*entry
	for _, r := range l.rules {
		if i := slices.IndexFunc(r.entries, func(e entry) bool { return isWide(e.cidr) }); r.strength == allow && i >= 0 && len(wide) < maxCompared {
			wide = append(wide, &r.entries[i])
		}
	}
	for _, r := range l.rules {
		if r.Domains == nil {
			continue
		}
		known := l.leadsTo(r)
		if known == nil {
			l.undercutWidely(r, wide)
		}
		for _, d := range known {
			if l.undercutAt(r, d) {
				break
			}
		}
	}
}

func (l *linter) leadsTo(r *rule) (known []destination) {
	if !r.resolvesTo.empty() {
		return r.resolvesTo.members
	}
	// An allow without resolves_to reaches a private record only by way of an address rule.
	for i := 0; (!r.grants() || r.Requests != nil) && i < len(r.Domains); i++ {
		if name, _ := rules.ParseName(r.Domains[i].Name); !r.Domains[i].Below && l.policy.Zone(name) != nil {
			for _, a := range l.policy.Zone(name).Records[name] {
				known = append(known, destination{cidr: netip.PrefixFrom(a, a.BitLen())})
			}
		}
	}
	return known
}

func (l *linter) undercutAt(r *rule, d destination) bool {
	for e := range l.holding(d) {
		q := e.rule
		switch {
		case q.except.overlaps(d):
		case !q.grants() && r.grants() && q.spansServices(r) && q.spansSources(r):
			l.report(undercut, r.Place, r.Place, fmt.Sprintf("%s never admits a name that leads to %s: %s always wins", r, d, e.cite()),
				fmt.Sprintf("carve those addresses out of %s with except, or correct resolves_to", q))
			return true
		case !q.grants() && !r.grants() && q.spansServices(r) && q.spansSources(r):
			return false // the address is refused too
		case q.strength == allow && opens(e.destination, d) && l.undercutBy(r, e, true):
			return true
		}
	}
	return false
}

func (l *linter) undercutWidely(r *rule, wide []*entry) {
	// A plain allow loses nothing that wide-cidr has not said.
	for i := 0; (r.strength != allow || r.Requests != nil) && i < len(wide); i++ {
		if l.undercutBy(r, wide[i], wide[i].cidr.Bits() == 0 && wide[i].cidr.Addr().Is4()) {
			return
		}
	}
}

// undercutBy reports r if the allow rule of e gets around it. certain says that r's names lead into e.
func (l *linter) undercutBy(r *rule, e *entry, certain bool) bool {
	q := e.rule
	if !q.sharesService(r) || !q.sharesSource(r) || r.grants() && !q.spansTools(r) {
		return false
	}
	id, effect := undercut, "a client can connect by address and state no name"
	if r.strength == allow && r.Requests != nil {
		effect = "any method and path is admitted there"
		if certain && q.spansServices(r) && q.spansSources(r) {
			id = pointlessLimit
		}
	}
	l.report(id, r.Place, r.Place, fmt.Sprintf("%s is undercut by %s: %s", r, e.cite(), effect),
		fmt.Sprintf("narrow %s, or carve these servers' addresses out of it with except", q))
	return true
}
