package lint

import (
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/rules"
)

// maxCompared bounds the rules that are compared for one destination, so that the cost stays linear.
const maxCompared = 32

// strength orders the verdicts by which wins.
type strength int

const (
	ask strength = iota
	allow
	deny
	kill
)

type rule struct {
	*outline.Rule
	strength                                  strength
	entries                                   []entry
	destinations, except, resolvesTo, sources list
	// tools names those whose rules include this one.
	tools []string
}

// entry is one of a rule's domains or cidrs.
type entry struct {
	destination
	rule  *rule
	place outline.Place
	// flaw is set if the entry has no effect, and by is then the entry that explains why, unless the rule's except does.
	flaw ID
	by   *entry
}

func newLinter(policy *rules.Policy) *linter {
	o := policy.Outline()
	l := &linter{policy: policy, settings: o.Settings, inbound: o.Inbound}
	users := map[string][]string{}
	for _, tool := range policy.Tooling().Tools {
		for _, name := range tool.Rules {
			users[name] = append(users[name], tool.Name)
		}
	}
	for i := range o.Rules {
		l.rules = append(l.rules, newRule(&o.Rules[i], users[o.Rules[i].Name]))
	}
	slices.SortFunc(l.rules, func(a, b *rule) int { return comparePlaces(a.Place, b.Place) })
	for s := kill; s >= ask; s-- {
		for _, r := range l.rules {
			for i := 0; r.strength == s && i < len(r.entries); i++ {
				e := &r.entries[i]
				if listed := l.listed.get(e.destination); len(listed) < maxCompared && (listed == nil || listed[len(listed)-1].rule != r) {
					l.listed.put(e.destination, append(listed, e))
				}
			}
		}
	}
	return l
}

func newRule(o *outline.Rule, tools []string) *rule {
	r := &rule{
		Rule: o, tools: tools, strength: strength(slices.Index([]string{"ask", "allow", "deny", "kill"}, o.Verdict)),
		destinations: list{members: destinations(o.Domains, o.CIDRs)},
		except:       list{members: destinations(o.ExceptDomains, o.ExceptCIDRs)},
		resolvesTo:   list{members: destinations(nil, o.ResolvesTo)},
		sources:      list{members: destinations(nil, o.Sources)},
	}
	attribute := "domains"
	if o.CIDRs != nil {
		attribute = "cidrs"
	}
	r.entries = make([]entry, len(r.destinations.members))
	for i, d := range r.destinations.members {
		r.entries[i] = entry{destination: d, rule: r, place: o.File}
		if i < len(o.Places(attribute)) {
			r.entries[i].place = o.Places(attribute)[i]
		}
	}
	return r
}

// holding yields the entries of any rule that hold all of d, the narrowest first.
func (l *linter) holding(d destination) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, entries := range l.listed.around(d) {
			for _, e := range entries {
				if !yield(e) {
					return
				}
			}
		}
	}
}

func (r *rule) String() string { return fmt.Sprintf("%s %q", r.Verdict, r.Name) }

func (e *entry) cite() string { return fmt.Sprintf("%q in %s at %s", e.destination, e.rule, e.place) }

func (r *rule) grants() bool { return r.strength <= allow }

// holder gives a source, and the policy as it is for a client, for which the rule holds.
func (r *rule) holder(policy *rules.Policy) (_ *rules.Policy, source netip.Addr) {
	if r.Clients != nil {
		policy = policy.For(policy.Client(slices.Min(slices.Collect(maps.Keys(r.Clients.Members)))))
	}
	if r.Sources != nil {
		source = r.Sources[0].Addr()
	}
	return policy, source
}

func (r *rule) hasPorts(wanted outline.PortRange) bool {
	for {
		next, found := r.Ports.From(wanted.Low)
		if !found || next.Low > wanted.Low || next.High >= wanted.High {
			return found && next.Low <= wanted.Low
		}
		wanted.Low = next.High + 1
	}
}

// spansServices reports whether r has every protocol and port that other has.
func (r *rule) spansServices(other *rule) bool {
	if other.TCP && !r.TCP || other.UDP && !r.UDP || other.ICMP && !r.ICMP || other.Total && !r.Total {
		return false
	}
	return !other.TCP && !other.UDP || all(other.Ports, r.hasPorts)
}

func (r *rule) sharesService(other *rule) bool {
	return (r.TCP && other.TCP || r.UDP && other.UDP) && slices.ContainsFunc(other.Ports, func(ports outline.PortRange) bool {
		next, found := r.Ports.From(ports.Low)
		return found && next.Low <= ports.High
	})
}

// spansSources reports whether r holds for whomever, and for as long as, other does.
func (r *rule) spansSources(other *rule) bool {
	if !r.Expires.IsZero() && (other.Expires.IsZero() || other.Expires.After(r.Expires)) {
		return false
	}
	if r.Clients != nil && (other.Clients == nil || other.sharedClients(r) < len(other.Clients.Members)) {
		return false
	}
	return r.sources.empty() || !other.sources.empty() && all(other.sources.members, r.sources.holds)
}

func (r *rule) sharedClients(other *rule) (n int) {
	for name := range r.Clients.Members {
		if other.Clients.Members[name] {
			n++
		}
	}
	return n
}

func (r *rule) sharesSource(other *rule) bool {
	if r.Clients != nil && other.Clients != nil && r.sharedClients(other) == 0 {
		return false
	}
	return r.sources.empty() || other.sources.empty() || slices.ContainsFunc(other.sources.members, r.sources.overlaps)
}

// spansTools reports whether every tool that may use other may use r. A deny or kill holds for all.
func (r *rule) spansTools(other *rule) bool {
	return !r.grants() || all(other.tools, func(tool string) bool {
		_, found := slices.BinarySearch(r.tools, tool)
		return found
	})
}

// spansAnswers reports whether r lets a name lead wherever other does.
func (r *rule) spansAnswers(other *rule) bool {
	if !r.grants() || r.resolvesTo.empty() || other.resolvesTo.empty() {
		return !r.grants() || r.resolvesTo.empty() == other.resolvesTo.empty()
	}
	return all(other.resolvesTo.members, func(d destination) bool {
		wider, found := r.resolvesTo.index().narrowest(d)
		return found && opens(wider, d) && (wider == d || !d.cidr.IsSingleIP())
	})
}

// opens reports whether granting wider grants all that granting d does. Loopback
// and the like open only to a CIDR inside them.
func opens(wider, d destination) bool {
	return !d.cidr.IsValid() || wider == d || address.Classify(d.cidr.Addr(), false).MinBits <= wider.cidr.Bits()
}

func all[T any](list []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !holds(item) })
}
