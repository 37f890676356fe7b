package diff

import (
	"net/netip"
	"slices"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
	"postern/internal/net/address"
	"postern/rules"
)

// budget bounds the work of one comparison.
type budget struct {
	left int
	// err is set if something else than the number of steps ended the work.
	err error
}

func (b *budget) spend(steps int) bool {
	b.left -= steps
	return b.left >= 0
}

// side is one of the two policies.
type side struct {
	*rules.Policy
	outline *outline.Policy
}

// space is every question that two policies can be asked in one direction,
// divided so that each gives one answer throughout each part.
type space struct {
	// policies is whole as it holds on the occasion that is being looked at.
	whole, policies [2]*rules.Policy
	occasions       *occasions
	occasion        occasion
	inbound         bool
	// sourceless leaves a gateway's clients out.
	sourceless bool
	// alike says that only a rule can make the two answer differently.
	alike  bool
	budget *budget

	effects            []*effect
	traits             numbering[trait]
	names              *nameSpace
	addresses, sources *addressSpace
	scopes             []int

	requests *requestLists

	pieces []*piece
	// doubts names the old rules that may have stopped a disguised path which now gets through.
	doubts []string
}

func outboundSpace(sides [2]side, own []netip.Addr, b *budget) *space {
	s := &space{whole: policiesOf(sides), budget: b}
	c := newCatalogue(newOccasions(sides, func(p *outline.Policy) []outline.Rule { return p.Rules }))
	var zones []string
	var context [2][]string
	for i, side := range sides {
		for r := range side.outline.Rules {
			c.add(i, &side.outline.Rules[r])
		}
		for _, secret := range side.Secrets() {
			if secret.Exclusive { // which inspects as a rule would
				c.add(i, &outline.Rule{Verdict: "secret", Domains: secret.Domains(), Inspect: true, TCP: true, UDP: true, Ports: portset.All()})
			}
		}
		s.scopes = append(s.scopes, c.destinations.number(side.Scope(), false))
		for _, setting := range side.outline.Settings {
			switch {
			case setting.Block[0] == "kill_switch" && setting.Attribute == "sources":
				c.sources.number(prefixesOf(setting.Values), false)
			case setting.Block[0] == "kill_switch" && setting.Attribute == "clients":
				setting.Values = side.identities(side.members(setting.Values))
			case setting.Block[0] == "dns" && len(setting.Block) == 3 && setting.Attribute == "":
				zones = append(zones, canonicalName(setting.Block[2]))
			case !slices.Contains(setting.Block, "kill_switch"):
				continue
			}
			context[i] = append(context[i], quoted(slices.Concat(setting.Block, []string{setting.Attribute}, setting.Values)))
		}
	}
	// Under a scope, one rule can decide whether another's names lead anywhere.
	s.alike = slices.Equal(context[0], context[1]) && slices.Max(s.scopes) == 0
	s.names = newNameSpace(c.names, s.whole, zones, b)
	s.addresses = newDestinationSpace(c.destinations.listed, own, b)
	return s.finish(c)
}

func inboundSpace(sides [2]side, b *budget) *space {
	s := &space{whole: policiesOf(sides), budget: b, inbound: true, alike: true, names: new(nameSpace)}
	c := newCatalogue(newOccasions(sides, func(p *outline.Policy) []outline.Rule { return p.Inbound }))
	for i, side := range sides {
		for r := range side.outline.Inbound {
			c.add(i, &side.outline.Inbound[r])
		}
	}
	s.addresses = newPlainSpace(c.destinations.listed, b)
	return s.finish(c)
}

func (s *space) finish(c *catalogue) *space {
	s.effects, s.requests, s.sources = c.effects, &c.requests, newPlainSpace(c.sources.listed, s.budget)
	s.occasions = c.occasions
	s.enter(occasion{})
	// The last atom is a wrapped command, which has no source.
	s.sources.put(addressAtom{inner: -1}, 0, nil)
	for _, e := range s.effects {
		having := s.destinationsOf(e).having
		e.differs = !slices.Equal(having[newFact(e.number, 0)], having[newFact(e.number, 1)])
	}
	return s
}

func (s *space) destinationsOf(e *effect) *partition {
	if e.named {
		return &s.names.partition
	}
	return &s.addresses.partition
}

// ask puts one question to both policies. A flow with no protocol is a lookup.
func (s *space) ask(f rules.Flow) (answers step) {
	s.budget.spend(askCost)
	f.Own = s.addresses.isOwn(f.Address)
	for i, policy := range s.policies {
		switch {
		case s.inbound:
			answers[i] = policy.DecideInbound(f)
		case f.Protocol == 0:
			answers[i] = policy.DecideLookup(f)
		default:
			answers[i] = withTaints(policy, f, policy.Decide(f))
		}
		if f.Method != "" {
			answers[i].Inspect = rules.InspectNone
		}
	}
	return answers
}

// prefixesOf reads entries that a policy has already accepted as CIDRs.
func prefixesOf(entries []string) (prefixes []netip.Prefix) {
	for _, text := range entries {
		p, err := netip.ParsePrefix(trim(text))
		if err != nil {
			_, a, _ := rules.ParseHost(text)
			p = netip.PrefixFrom(a, a.BitLen())
		} else if p.Addr().Is4In6() {
			p = netip.PrefixFrom(address.Canonical(p.Addr()), p.Bits()-96)
		}
		prefixes = append(prefixes, p)
	}
	return prefixes
}
