package diff

import (
	"cmp"
	"fmt"
	"slices"

	"postern/rules"
)

type dimension int

const (
	byName dimension = iota
	byAddress
	byService
	bySource
	byClient
	byTime
	byTaints
	dimensions
)

// piece is a box in which every flow changes in the same way.
type piece struct {
	where       [dimensions]span
	requests    []Requests
	requestsKey string
	example     rules.Flow
	occasion    occasion
	answers     step
	// lead is the dimension in which the rules behind it may vary, or dimensions.
	lead dimension
	// awkward is how hard the example is to follow, or to put to policy explain.
	awkward int
}

// record keeps a change. Where the rules differ it goes class by class, so that
// each rule's ports come together again.
func (s slice) record(h hit, name member, requests []Requests) {
	f, place := h.flow, h.place
	p := piece{where: s.where, requests: requests, example: f, occasion: s.occasion, answers: h.answers, lead: dimensions}
	if requests != nil {
		p.requestsKey = fmt.Sprintf("%q", requests)
	}
	p.where[byName], p.where[byAddress] = name.span(), place.span()
	lead := name
	switch {
	case name.differs():
		p.lead = byName
	case place.differs():
		p.lead, lead = byAddress, place
	default:
		s.keep(p)
		return
	}
	for c := range lead.classes {
		class := &lead.view.classes[c]
		p.where[p.lead], p.example = class.span(), s.moved(f, p.lead, class.atoms[0])
		p.answers = s.ask(p.example)
		s.keep(p)
	}
}

func (s *space) keep(p piece) {
	if !s.budget.spend(pieceCost) {
		return
	}
	f := p.example
	p.awkward = 0
	for _, flaw := range []bool{!s.explains(f, p.answers), p.occasion.machine > 0, p.occasion.time > 0, p.occasion.taints > 0, f.Protocol == 0, f.Protocol != rules.TCP, f.Address.Is6(), f.Source.IsValid(), f.Port != 443, f.Port != 22} {
		p.awkward *= 2
		if flaw {
			p.awkward++
		}
	}
	s.pieces = append(s.pieces, &p)
}

// explains reports whether policy explain, which begins with the lookup as a
// client does, can be asked about the flow and comes to the same verdicts.
func (s *space) explains(f rules.Flow, answers step) bool {
	if s.inbound || f.Unpinned || f.Protocol == gre || f.Port == 0 && (f.Protocol == rules.TCP || f.Protocol == rules.UDP) || s.addresses.isOwn(f.Address) {
		return false
	}
	for side, policy := range s.policies {
		d, unresolved := answers[side], f
		if zone := policy.Zone(f.Name); zone != nil && zone.Records[f.Name] != nil && !f.Address.IsValid() {
			return false
		}
		if !f.Name.IsValid() || !f.Address.IsValid() || f.Protocol == 0 {
			continue
		}
		unresolved.Address = rules.Flow{}.Address
		if OutcomeOf(policy.DecideLookup(unresolved)) <= refused {
			d = policy.Decide(unresolved)
		} else if answer := policy.DecideLookup(f); OutcomeOf(answer) <= refused {
			d = answer
		}
		d.Inspect = answers[side].Inspect
		if OutcomeOf(d) != OutcomeOf(answers[side]) {
			return false
		}
	}
	return true
}

func (s *space) moved(f rules.Flow, d dimension, atom int) rules.Flow {
	if d == byName {
		f.Name = s.names.atoms[atom].sample
	} else {
		f.Address = s.addresses.atoms[atom].sample
	}
	return f
}

// changes walks the space, and joins its pieces into few.
func (s *space) changes() []*piece {
	s.walk()
	s.join(byService, bySource)
	joined := s.pieces
	s.pieces = nil
	for _, p := range joined {
		s.splitByRule(p)
	}
	s.join(byAddress, byName, byService, bySource, byAddress, byName, byTaints, byTime, byClient)
	slices.SortStableFunc(s.pieces, func(a, b *piece) int {
		x, y := a.answers.grounds(), b.answers.grounds()
		return cmp.Or(cmp.Compare(x[1], y[1]), cmp.Compare(x[0], y[0]), a.awkward-b.awkward)
	})
	return s.pieces
}

// splitByRule undoes the joining of rules that have one effect.
func (s *space) splitByRule(p *piece) {
	var atoms []int
	if p.lead != dimensions && s.budget.left >= 0 {
		atoms = p.where[p.lead].atoms()
	}
	if len(atoms) <= 1 {
		s.pieces = append(s.pieces, p)
		return
	}
	s.enter(p.occasion)
	grounds := func(atom int) [2]string { return s.ask(s.moved(p.example, p.lead, atom)).grounds() }
	for _, atoms := range groupBy(atoms, grounds) {
		part := *p
		part.where[p.lead], part.example = spanOf(appendAtoms(nil, atoms)...), s.moved(p.example, p.lead, atoms[0])
		part.answers = s.ask(part.example)
		s.keep(part)
	}
}

// join unites the pieces that differ in one dimension alone, for each dimension in turn.
func (s *space) join(order ...dimension) {
	type likeness struct {
		kind                 Kind
		grounds              [2]string
		sums                 [dimensions]uint64
		requests             string
		named, placed, unled bool
	}
	for _, d := range order {
		known, joined := make(map[likeness]*piece, len(s.pieces)), s.pieces[:0]
		for _, p := range s.pieces {
			key := likeness{
				kind: p.answers.kind(), grounds: p.answers.grounds(), requests: p.requestsKey,
				named: p.example.Name.IsValid(), placed: p.example.Address.IsValid(), unled: p.example.Unpinned,
			}
			for i, set := range p.where {
				key.sums[i] = set.sum
			}
			key.sums[d] = 0
			first := known[key]
			if first == nil {
				p.where[d].parts = slices.Clip(p.where[d].parts)
				known[key], joined = p, append(joined, p)
				continue
			}
			first.where[d] = span{first.where[d].sum + p.where[d].sum, append(first.where[d].parts, p.where[d].parts...)}
			if p.awkward < first.awkward {
				first.example, first.occasion, first.answers, first.awkward = p.example, p.occasion, p.answers, p.awkward
			}
		}
		s.pieces = joined
	}
}
