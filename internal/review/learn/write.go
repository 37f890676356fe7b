package learn

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"postern/internal/plain"
	"postern/internal/review/compose"
	"postern/rules"
)

const (
	// minSiblings is how many names under one parent make a wildcard worth a thought.
	minSiblings = 3
	// discardPort is one that no later run is likely to need, so a test can expect its refusal.
	discardPort = 9
)

// Result is a policy, to be used beside the one that it adds to.
type Result struct {
	// Text is empty if there is nothing to add or to mention.
	Text  []byte
	Rules int
	// Missed counts decisions that are not covered, because they were past a limit or a log kept only their number.
	Missed int
}

// Warning is empty unless the result is incomplete.
func (r Result) Warning() string {
	if r.Missed == 0 {
		return ""
	}
	return fmt.Sprintf("the policy is incomplete: it leaves out %s that a log only counted, or that came after %d hosts or %d ports",
		plain.Count(r.Missed, "decision"), maxHosts, maxAttempts)
}

// Result writes the rules, a test for each, and what was left out as comments.
func (l *Learner) Result() (Result, error) {
	proposals := l.proposals()
	result := Result{Rules: len(proposals) + len(l.entrances), Missed: l.missed}
	if result.Rules == 0 && len(l.refused) == 0 {
		return result, nil
	}
	var f compose.File
	for _, r := range slices.AppendSeq(l.base.Outline().Inbound, l.base.Rules()) {
		f.Reserve(r.Name)
	}
	for _, test := range l.base.Review().Tests {
		f.Reserve(test.Name)
	}
	f.Comment("Learned by postern. Review it: this is what was tried, not what is safe.")
	if warning := result.Warning(); warning != "" {
		f.Comment("Warning: %s.", warning)
	}
	l.writeClients(&f)
	labels := make([]string, len(proposals))
	for i, p := range proposals {
		p.clients = l.byGroup(p.clients)
		labels[i] = f.Label(p.label())
		p.write(&f, labels[i])
	}
	l.writeEntrances(&f)
	_, learned, err := f.Load("the learned policy")
	if err != nil {
		return result, err
	}
	for i, p := range proposals {
		l.writeTest(&f, labels[i], p, learned)
	}
	l.writeRefusals(&f)
	result.Text, _, err = f.Load("the learned policy")
	return result, err
}

func (p proposal) label() string {
	words := []string{"learned", [...]string{"names", "request", "addresses", "lookups", "refused-lookups"}[p.purpose]}
	if len(p.clients) == 1 {
		words = slices.Insert(words, 1, p.clients[0])
	}
	if p.purpose != forNames && p.purpose != forAddresses {
		return strings.Join(words, "-")
	}
	if !p.onlyTCP() {
		words = append(words, spell(p.protocols)...)
	}
	if len(p.ports) <= 3 {
		words = append(words, spell(p.ports)...)
	}
	return strings.Join(words, "-")
}

func (p proposal) onlyTCP() bool { return slices.Equal(p.protocols, []rules.Protocol{rules.TCP}) }

func spell[T any](values []T) (words []string) {
	for _, value := range values {
		words = append(words, fmt.Sprint(value))
	}
	return words
}

func (p proposal) write(f *compose.File, label string) {
	f.Gap()
	switch p.purpose {
	case forLookups:
		f.Comment("Only looked up. postern answers port 53 itself, so this admits the lookup and no flow.")
	case forRefusedLookups:
		f.Comment("The lookup was refused, so no flow followed: these ports are a guess.")
	}
	for _, wildcard := range p.wildcards() {
		f.Comment("If the names under it keep changing, consider %q, which allows them all.", wildcard)
	}
	f.Block("allow", label, func() {
		if p.purpose == forAddresses {
			var cidrs []netip.Prefix
			for _, h := range p.hosts {
				cidrs = append(cidrs, netip.PrefixFrom(h.address, h.address.BitLen()))
			}
			f.Strings("cidrs", spell(cidrs))
		} else {
			f.Strings("domains", spell(p.hosts))
		}
		f.Strings("resolves_to", spell(p.resolvesTo))
		f.Ports(ranges(p.ports))
		if !p.onlyTCP() {
			f.Strings("protocols", spell(p.protocols))
		}
		if p.purpose == forAddresses && slices.Contains(p.ports, dnsPort) {
			f.Set("direct_dns", "true")
		}
		f.Strings("methods", p.methods)
		f.Strings("paths", p.paths)
		f.Strings("sources", spell(p.sources))
		f.Strings("clients", p.clients)
	})
}

func (p proposal) wildcards() (list []string) {
	siblings := map[string]int{}
	for _, h := range p.hosts {
		_, parent, _ := strings.Cut(h.name.String(), ".")
		siblings[parent]++
		if siblings[parent] == minSiblings && parent != "" {
			if suffix, _ := publicsuffix.PublicSuffix(parent); suffix != parent {
				list = append(list, "*."+parent)
			}
		}
	}
	return list
}

// writeTest expects each host to be allowed, and the first one's near misses not to be.
func (l *Learner) writeTest(f *compose.File, label string, p proposal, learned *rules.Policy) {
	expected := map[rules.Verdict][]string{}
	var a attempt
	if p.purpose == forRequests {
		a.method, a.path = p.methods[0], p.paths[0]
	}
	if p.sources != nil {
		a.source = p.sources[0]
	}
	if p.clients != nil {
		a.client = p.clients[0]
	}
	for _, a.host = range p.hosts {
		for _, protocol := range p.protocols {
			if p.purpose < forLookups {
				a.protocol = protocol
			}
			if p.ports != nil {
				a.port = p.ports[0]
			}
			expected[rules.Allow] = append(expected[rules.Allow], a.target())
		}
	}
	a.host = p.hosts[0]
	for _, miss := range a.nearMisses() {
		if d := miss.putTo(l.base); d.Verdict != rules.Allow && miss.putTo(learned).Verdict != rules.Allow {
			expected[d.Verdict] = append(expected[d.Verdict], miss.target())
		}
	}
	f.Gap()
	f.Block("test", label, func() {
		if p.sources != nil {
			f.Set("source", compose.Quote(a.source.String()))
		}
		if p.clients != nil {
			f.Set("client", compose.Quote(a.client))
		}
		if p.resolvesTo != nil {
			f.Set("resolves_to", compose.Quote(p.resolvesTo[0].String()))
		}
		for _, verdict := range []rules.Verdict{rules.Allow, rules.Ask, rules.Deny, rules.Kill} {
			f.Strings(verdict.String(), expected[verdict])
		}
	})
}

func (a attempt) nearMisses() []attempt {
	misses := []attempt{{host: a.host, sender: a.sender, protocol: rules.TCP, port: discardPort}}
	if below, err := rules.ParseName("unlisted." + a.name.String()); err == nil && a.name.IsValid() && a.protocol != 0 && a.method == "" {
		a.name = below
		misses = append(misses, a)
	}
	return misses
}

func (l *Learner) writeRefusals(f *compose.File) {
	if len(l.refused) == 0 {
		return
	}
	f.Gap()
	f.Comment("Refused, and not proposed:")
	for _, line := range slices.Sorted(maps.Keys(l.refused)) {
		f.Comment("  %s", line)
	}
	if len(l.refused) > maxRefusals {
		f.Comment("  The audit log may hold more.")
	}
}
