package diff

import (
	"net/http"
	"slices"
	"strings"

	"postern/internal/net/address"
	"postern/rules"
)

// slice is the flows from one class of sources to one class of services. Within
// it, names and addresses each fall into a few groups, so pairing them is cheap.
type slice struct {
	*space
	flow rules.Flow
	// where has the slice's sources and services filled in.
	where [dimensions]span
	// opened tags the addresses that have changed for this class of sources.
	opened tagging
	// placesDiffer says that the policies list different addresses for this slice.
	placesDiffer bool
	// givers holds the rules about some requests that taint whatever leads into their resolves_to.
	givers []listedTrait
	// disguisable says that a path which the name's old rules refuse might pass, spelled another way, for one that is allowed.
	disguisable bool
}

// The numbers with which opened tags an address.
const (
	narrowed = iota
	widened
)

func differs(e *effect) bool { return e.differs }

// walk finds every change, as pieces.
func (s *space) walk() {
	names, addresses := s.names.byNature(), s.addresses.byNature()
	addresses = addresses.refine(s.inSets(s.scopes)).untagged()
	for at := range s.occasions.all {
		if s.sourceless && at.machine > 0 || !s.budget.spend(len(s.effects)+len(s.sources.classes)) {
			return
		}
		s.enter(at)
		s.walkSources(names, addresses)
	}
}

func (s *space) walkSources(names, addresses *view) {
	bySources := map[int][]*effect{}
	for _, e := range s.effects {
		if _, listed := slices.BinarySearch(e.audience, s.occasion.machine); listed || e.audience == nil {
			bySources[e.sources] = append(bySources[e.sources], e)
		}
	}
	changed := map[int]bool{}
	for set, effects := range bySources {
		changed[set] = !s.alike || slices.ContainsFunc(effects, differs)
	}
	for c := range s.sources.classes {
		sources, sets := &s.sources.classes[c], []int{0}
		for _, f := range sources.facts {
			sets = append(sets, f.number())
		}
		if s.sourceless && len(sets) > 1 || s.alike && !slices.ContainsFunc(sets, func(set int) bool { return changed[set] }) {
			continue
		}
		var live []*effect
		for _, set := range sets {
			live = append(live, bySources[set]...)
		}
		if !s.budget.spend(len(live)) {
			return
		}
		from := slice{space: s, opened: tagging{}}
		from.where[byTaints] = only(s.occasion.taints)
		from.where[bySource], from.where[byClient], from.where[byTime] = sources.span(), only(s.occasion.machine), only(s.occasion.time)
		if len(sets) > 1 {
			from.flow.Source = s.sources.atoms[sources.atoms[0]].sample
		}
		from.walkServices(live, names, addresses)
	}
}

func (s slice) walkServices(live []*effect, names, addresses *view) {
	// A flow to a name that is not yet resolved shares the fate of its lookup.
	lookups := tagging{}
	for _, e := range live {
		if e.named && e.bearsOnLookups() {
			s.tag(lookups, e, trait{verdict: e.verdict, condition: e.condition})
		}
	}
	names = names.refine(lookups).untagged()

	for _, class := range services(live, s.budget) {
		s.flow.Protocol, s.flow.Port = class.sample()
		s.where[byService] = spanOf(class.atoms...)
		bearing := slices.Concat(class.live, class.overTCP)
		if s.budget.left < 0 || s.inbound && s.flow.Protocol == 0 || s.alike && !slices.ContainsFunc(bearing, differs) {
			continue
		}
		named, unnamed := tagging{}, tagging{}
		s.givers = nil
		for i, e := range bearing {
			t := e.trait
			t.overTCP = i >= len(class.live)
			if !e.named && t.requests != 0 && s.flow.Protocol == rules.TCP {
				s.givers = append(s.givers, listedTrait{trait: t})
			}
			if e.named {
				s.tag(named, e, t)
			} else {
				s.tag(unnamed, e, t)
			}
		}
		s.placesDiffer = slices.ContainsFunc(bearing, func(e *effect) bool { return e.differs && !e.named })
		places := addresses.refine(unnamed)
		if s.flow.Protocol == 0 {
			places = places.refine(s.opened)
		} else {
			s.walkAddresses(places)
		}
		for name := range names.refine(named).members {
			s.walkName(name, places)
		}
	}
}

// tag notes a trait on every class that either policy lists for an effect.
func (s *space) tag(t tagging, e *effect, as trait) {
	number, _ := s.traits.of(as)
	for _, role := range []fact{0, 1, embedded, embedded | 1} {
		s.tagHaving(t, s.destinationsOf(e).having[newFact(e.number, role)], newFact(number, role))
	}
}

func (s *space) tagHaving(t tagging, classes []int, tag fact) {
	if s.budget.spend(tagCost * len(classes)) {
		for _, c := range classes {
			t[c] = append(t[c], tag)
		}
	}
}

func (s *space) inSets(sets []int) tagging {
	t := tagging{}
	for _, set := range sets {
		for _, role := range []fact{inSet, inSet | embedded} {
			s.tagHaving(t, s.addresses.having[newFact(set, role)], newFact(set, role))
		}
	}
	return t
}

// walkAddresses covers the flows that have no name.
func (s slice) walkAddresses(places *view) {
	for place := range places.members {
		f := s.flow
		f.Address = s.addresses.atoms[place.firstAtom()].sample
		answers := s.ask(f)
		if answers.kind() == 0 {
			continue
		}
		if place.differs() {
			direction := narrowed
			if answers.kind().Widens() {
				direction = widened
			}
			s.tagHaving(s.opened, slices.Collect(place.classes), newFact(direction, noted))
		}
		if !s.repeatsAnother(f, answers) {
			s.record(hit{f, answers, place, -1}, member{}, nil)
		}
	}
}

// hit is a change to a group of names, at one place or, if that is zero, wherever they lead.
type hit struct {
	flow    rules.Flow
	answers step
	place   member
	// request is the index of a sample, or -1 for the flow itself.
	request int
}

// walkName covers a group of names, with every request that can be made to them.
func (s slice) walkName(name member, places *view) {
	if s.alike && !name.differs() && !s.placesDiffer {
		return
	}
	var sets []int
	var limits []listedTrait
	for _, tag := range name.tags() {
		t := s.traits.keys[tag.number()]
		if t.resolvesTo != 0 {
			sets = append(sets, t.resolvesTo)
		}
		if t.requests != 0 && s.flow.Protocol == rules.TCP {
			limits = append(limits, listedTrait{t, int(tag & 1), !slices.Contains(name.tags(), tag^1)})
		}
	}
	if limits != nil || slices.ContainsFunc(name.tags(), func(tag fact) bool { return s.traits.keys[tag.number()].inspect }) {
		limits = append(limits, s.givers...)
	}
	if sets != nil {
		places = places.refine(s.inSets(sortedSet(sets)))
	}
	s.flow.Name = s.names.atoms[name.firstAtom()].sample
	hits := s.walkPlaces(nil, places, -1, sets != nil)
	if limits == nil {
		for _, h := range hits {
			s.record(h, name, nil)
		}
		return
	}
	classes := s.requests.classes(limits, s.budget)
	s.disguisable = s.requests.disguisable(limits)
	for i, r := range classes.samples {
		s.flow.Method, s.flow.Path, s.flow.Push, s.flow.Action = r.method, r.path, r.push, r.action
		if s.budget.spend(len(classes.globs) * len(places.groups)) {
			hits = s.walkPlaces(hits, places, i, sets != nil)
		}
	}
	s.recordRequests(hits, name, classes)
}

// walkPlaces covers the slice's name, and request if any, wherever the name leads. It
// leaves out what the line for the name alone, or for the address alone, says already.
func (s slice) walkPlaces(hits []hit, places *view, request int, hasResolvesTo bool) []hit {
	alone := s.ask(s.flow)
	general := alone.kind()
	if general != 0 && s.repeatsAnother(s.flow, alone) {
		general = 0
	}
	// Where a name may lead is the point of resolves_to, so that is spelled out.
	spelledOut := hasResolvesTo && !alone.amongRefusals()
	located := false
	for place := range places.members {
		f := s.flow
		f.Address = s.addresses.atoms[place.firstAtom()].sample
		answers := s.ask(f)
		kind := answers.kind()
		if s.disguisable && answers[0].Forbids() && !answers[1].Forbids() && !OutcomeOf(answers[1]).Grants() {
			s.doubts = append(s.doubts, answers[0].Rule)
		}
		switch {
		case kind == 0:
			continue
		case f.Protocol == 0 && general != 0:
			// At most one of the policies sees an answer to this lookup, or both do and only approval differs.
			if both := OutcomeOf(alone[0]).Grants() && OutcomeOf(alone[1]).Grants(); !both && (kind != general || !place.isInSet()) {
				continue
			}
		case s.followsAddress(f, kind, place):
			continue
		}
		if (kind != general || spelledOut) && !s.repeatsAnother(f, answers) {
			hits, located = append(hits, hit{f, answers, place, request}), located || kind == general
		}
		// A name that a client states without having been led there can change only where the other does.
		f.Unpinned = true
		if f.Protocol != 0 {
			stated := s.ask(f)
			if k := stated.kind(); k != 0 && k != general && !stated.follows(kind) && !s.followsAddress(f, k, place) && !s.repeatsAnother(f, stated) {
				hits = append(hits, hit{f, stated, place, request})
			}
		}
	}
	if told := located && spelledOut; general != 0 && !told {
		hits = append(hits, hit{s.flow, alone, member{}, request})
	}
	return hits
}

func (s slice) followsAddress(f rules.Flow, kind Kind, place member) bool {
	switch {
	case f.Protocol != 0:
		return s.ask(rules.Flow{Source: f.Source, Address: f.Address, Port: f.Port, Protocol: f.Protocol}).kind() == kind
	case kind.Widens():
		return slices.Contains(place.tags(), newFact(widened, noted))
	}
	return slices.Contains(place.tags(), newFact(narrowed, noted))
}

// repeatsAnother reports whether a change only repeats another: that of the IPv4 address
// inside, of TCP for QUIC, or of the lookup that a name needs.
func (s *space) repeatsAnother(f rules.Flow, answers step) bool {
	if inner, _ := address.Embedded(f.Address); inner.IsValid() && !s.inbound {
		// An allow rule's CIDR of IPv6 is kept whole, though IPv4 may change with it.
		cause, byCIDR := f, !f.Name.IsValid() && !answers.amongRefusals()
		cause.Address = inner
		if !byCIDR && answers.follows(s.ask(cause).kind()) {
			return true
		}
	}
	if f.Push {
		// The first request of a push goes the way of a fetch's, or of the push itself.
		fetch, push := f, f
		fetch.Push, push.Push = false, false
		push.Method, push.Path = http.MethodPost, strings.TrimSuffix(f.Path, advertisement)+receivePack
		if answers.follows(s.ask(fetch).kind()) || answers.follows(s.ask(push).kind()) {
			return true
		}
	}
	if !answers.amongRefusals() {
		return false
	}
	if answers[0].Reason == rules.ReasonQUIC || answers[1].Reason == rules.ReasonQUIC {
		cause := f
		cause.Protocol = rules.TCP
		if answers.follows(s.ask(cause).kind()) {
			return true
		}
	}
	if f.Protocol == 0 || f.Address.IsValid() {
		return false
	}
	lookup := s.ask(rules.Flow{Source: f.Source, Name: f.Name})
	for side, d := range lookup {
		if d.Verdict == rules.Kill && !d.Forbids() && d == answers[side] {
			return answers.follows(lookup.kind())
		}
	}
	return false
}
