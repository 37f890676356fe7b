package rules

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// taints is what a policy says of them as a whole. A tool's own policy keeps all of it.
type taints struct {
	// named holds every taint that some block mentions.
	named outline.Taints
	// These find the rules that give one. There, resolves_to counts as cidrs.
	names     nameIndex
	addresses addressIndex
	given     bool
}

// Taints is every taint that the policy mentions. Its type is internal, and no promise.
func (p *Policy) Taints() outline.Taints { return p.taints.named }

// Tainted returns the policy as it holds for a session with just those taints. Their type is internal, and no promise.
func (p *Policy) Tainted(carried outline.Taints) *Policy {
	if carried == p.facts.taints {
		return p
	}
	q := *p
	q.facts.taints = carried
	return &q
}

// Givers visits each rule that covers a flow and gives taints, whichever admits it. If the flow's
// requests are judged, a rule about some of them waits for one. The taints' type is internal, and no promise.
func (p *Policy) Givers(f Flow, read Inspection, visit func(rule string, gives outline.Taints)) {
	if !p.taints.given || f.Protocol == 0 {
		return
	}
	f.Unpinned = false
	m := p.begin(f, false)
	take := func(name string, gives outline.Taints, requests []request) {
		if requests == nil || read != InspectAll || f.Method != "" && mayUse(requests, f) {
			visit(name, gives)
		}
	}
	for _, a := range [...]netip.Addr{m.Address, m.inner} {
		for entry := p.taints.addresses.find(a); entry != nil; entry = entry.wider {
			for _, r := range entry.rules {
				if m.applies(r) && !r.exceptCIDRs.contains(a) {
					take(r.name, r.tainting.Gives, r.requests)
				}
			}
		}
	}
	p.taints.names.covering(f.Name, func(_ outline.Pattern, listed []*rule) {
		for _, r := range listed {
			if m.applies(r) && !r.exceptDomains.contains(f.Name) && m.obstacle(r) == "" {
				take(r.name, r.tainting.Gives, r.requests)
			}
		}
	})
	for _, h := range p.hostPorts {
		if h.port == f.Port && f.Protocol == TCP && (m.Address.IsLoopback() || f.Own) {
			take(h.name, h.tainting.Gives, h.requests)
		}
	}
}

// indexGivers follows the first compile.
func (p *Policy) indexGivers() {
	listed := map[netip.Prefix][]*rule{}
	p.taints.names.written = map[string]nameEntry{}
	for i, d := range p.drafts {
		if d.tainting.Gives == "" {
			continue
		}
		p.taints.names.add(d, p.rules[i])
		for _, prefix := range slices.Concat(d.cidrs, d.resolvesTo) {
			listed[prefix] = appendOnce(listed[prefix], p.rules[i])
		}
	}
	if len(listed) > 0 {
		p.taints.addresses = newAddressIndex(listed)
	}
}

// tainting adds the readers of the two words that every granting block has.
func (d *decoder) tainting(into *outline.Tainting, known attributes) attributes {
	check := func(v syntax.Value) {
		if into.Gives.Meets(into.Unless) {
			d.Report(v.Range, "this block would be shut by the very taint that it gives, before any answer", "take that taint out of taints or of unless_tainted")
		}
	}
	known["taints"] = func(v syntax.Value) {
		into.Gives, d.policy.taints.given = d.taintSet(v), true
		check(v)
	}
	known["unless_tainted"] = func(v syntax.Value) {
		into.Unless = d.taintSet(v)
		check(v)
	}
	return known
}

func (d *decoder) taintSet(v syntax.Value) outline.Taints {
	set, named := outline.TaintsOf(syntax.Some(d.Reader, v, parseTaint)...), &d.policy.taints.named
	if all := named.With(set); len(all.List()) <= outline.MaxTaints {
		*named = all
	} else {
		d.Report(v.Range, fmt.Sprintf("a policy may name at most %d taints", outline.MaxTaints), "let data that may go to the same places share one")
	}
	return set
}

func parseTaint(text string) (string, error) {
	name := strings.ToLower(text)
	if !regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`).MatchString(name) {
		return "", syntax.Wrong(text, "cannot be the name of a taint", `use up to 64 letters, digits, dots, hyphens and underscores, as in "private"`)
	}
	return name, nil
}

// FindTaints reads names as a user typed them, each of which the policy must mention. Its type is internal, and no promise.
func (p *Policy) FindTaints(names []string) (set outline.Taints, err error) {
	for _, text := range names {
		name := strings.ToLower(strings.TrimSpace(text))
		if !p.taints.named.Has(name) {
			fix := syntax.Suggest(name, p.taints.named.List(), "name it in the unless_tainted of the rules that it should shut")
			return "", fmt.Errorf("the policy has no taint %q: %s", text, fix)
		}
		set = set.With(outline.Taints(name))
	}
	return set, nil
}

// finishTaints checks those that tests suppose.
func (d *decoder) finishTaints() {
	for _, v := range d.testedTaints {
		if name, err := parseTaint(v.Text); err == nil && !d.policy.taints.named.Has(name) {
			d.Report(v.Range, fmt.Sprintf("no block mentions the taint %q", v.Text), syntax.Suggest(name, d.policy.taints.named.List(), "name one that a rule has"))
		}
	}
}
