package diff

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/rules"
)

// Change is a region of flows that change in the same way.
type Change struct {
	Kind    Kind `json:"kind"`
	Widens  bool `json:"widens"`
	Inbound bool `json:"inbound,omitempty"`
	// Names is empty for flows by address. Of the entries of Names and
	// ExceptNames that match a name, the narrowest decides.
	Names       List `json:"names,omitzero"`
	ExceptNames List `json:"except_names,omitzero"`
	// Addresses is empty for names wherever they lead.
	Addresses List `json:"addresses,omitzero"`
	// Embedding, unless empty, limits those of Addresses that embed an IPv4 address.
	Embedding List `json:"embedding,omitzero"`
	Services  List `json:"services"`
	// Requests is empty if the change is to the flow, or to all of its requests.
	Requests []Requests `json:"requests,omitempty"`
	// Sources is empty for every source but ExceptSources, and for a wrapped command.
	Sources       List `json:"sources,omitzero"`
	ExceptSources List `json:"except_sources,omitzero"`
	// Clients is empty for every machine but ExceptClients, and Periods for all time to come.
	Clients       List     `json:"clients,omitzero"`
	ExceptClients List     `json:"except_clients,omitzero"`
	Periods       []Period `json:"periods,omitempty"`
	// Tainted is empty whatever a session's taints are. Otherwise each entry is a set, which stands for all that shut and arm the same rules.
	Tainted [][]string `json:"tainted,omitempty"`
	// Stated limits it to clients that state a name which did not lead them to the address.
	Stated  bool    `json:"stated,omitempty"`
	Example Example `json:"example"`
	Before  Answer  `json:"before"`
	After   Answer  `json:"after"`
}

// List is the first entries of a list, and how many more it has.
type List struct {
	Entries []string `json:"entries"`
	More    int      `json:"more,omitempty"`
}

// minEntries keeps a line whole when few lines are asked for.
const minEntries = 12

// clip keeps limit entries, or all if that is zero.
func clip(entries []string, limit int) List {
	all := limit == 0
	limit = max(limit, minEntries)
	if all || len(entries) <= limit {
		return List{Entries: entries}
	}
	return List{slices.Clone(entries[:limit]), len(entries) - limit}
}

// Example is one flow, in the words of policy explain.
type Example struct {
	Target     string     `json:"target"`
	ResolvesTo netip.Addr `json:"resolves_to,omitzero"`
	Source     netip.Addr `json:"source,omitzero"`
	Client     string     `json:"client,omitempty"`
	At         time.Time  `json:"at,omitzero"`
	Tainted    []string   `json:"tainted,omitempty"`
	// Explainable is false if policy explain cannot be asked about it, or would stop at its lookup.
	Explainable bool       `json:"explainable"`
	Flow        rules.Flow `json:"-"`
}

// ExampleOf spells a flow out. One with no protocol is a lookup.
func ExampleOf(f rules.Flow) Example {
	e, host := Example{Source: f.Source, Flow: f}, f.Address.String()
	if f.Name.IsValid() {
		host, e.ResolvesTo = f.Name.String(), f.Address
	}
	switch hostPort := net.JoinHostPort(host, strconv.Itoa(int(f.Port))); f.Protocol {
	case 0:
		e.Target = "dns://" + host
	case rules.TCP:
		e.Target = hostPort
		if f.Method != "" {
			e.Target = f.Method + " " + requestURL(f, hostPort)
		}
	case rules.UDP:
		e.Target = "udp://" + hostPort
	case rules.ICMP:
		e.Target = "icmp://" + host
	default:
		e.Target = "ip-" + f.Protocol.String() + "://" + host
	}
	return e
}

func requestURL(f rules.Flow, hostPort string) string {
	url := "https://" + strings.TrimSuffix(hostPort, ":443") + f.Path
	if f.Port == 80 {
		url = "http://" + strings.TrimSuffix(hostPort, ":80") + f.Path
	}
	if f.Push {
		url += pushQuery
	}
	return url + f.Action.Fragment()
}

// Answer is what one policy says to an example.
type Answer struct {
	Outcome  Outcome      `json:"outcome"`
	Reason   rules.Reason `json:"reason"`
	Rule     string       `json:"rule,omitempty"`
	Position string       `json:"position,omitempty"`
	// Taints is what the session gets.
	Taints outline.Taints `json:"taints,omitempty"`
}

// AnswerOf adds to a decision where its rule is written.
func AnswerOf(policy *rules.Policy, d rules.Decision) Answer {
	a := Answer{Outcome: OutcomeOf(d), Reason: d.Reason, Rule: d.Rule, Taints: d.Taints}
	if d.Reason != rules.ReasonZone {
		a.Position = policy.Position(d.Rule)
	}
	return a
}

func (s *space) describe(p *piece, limit int) Change {
	s.enter(p.occasion)
	c := Change{
		Kind: p.answers.kind(), Widens: p.answers.kind().Widens(), Inbound: s.inbound, Stated: p.example.Unpinned,
		Requests: p.requests, Services: clip(describeServices(p.where[byService]), limit), Example: ExampleOf(p.example),
		Before: AnswerOf(s.policies[0], p.answers[0]), After: AnswerOf(s.policies[1], p.answers[1]),
	}
	c.Example.Explainable = s.explains(p.example, p.answers)
	s.occasions.describe(p, &c, limit)
	names, except := s.names.describe(p.where[byName])
	addresses, embedding := s.addresses.describe(p.where[byAddress])
	c.Names, c.ExceptNames, c.Addresses, c.Embedding = clip(names, limit), clip(except, limit), clip(addresses, limit), clip(embedding, limit)

	sources, none := p.where[bySource].intervals(), len(s.sources.atoms)-1
	into := &c.Sources
	if sources[len(sources)-1].high == none {
		var others []interval
		next := 0
		for _, i := range sources {
			others, next = append(others, interval{next, i.low - 1}), i.high+1
		}
		sources, into = others, &c.ExceptSources
	}
	ranges, _ := s.sources.describe(spanOf(sources...))
	*into = clip(ranges, limit)
	return c
}

// String gives the arguments of policy explain, for a shell.
func (e Example) String() string {
	text := plain.Word(e.Target)
	if e.Client != "" {
		text += " --client " + plain.Word(e.Client)
	}
	if !e.At.IsZero() {
		text += " --at " + e.At.Format(time.RFC3339)
	}
	for _, name := range e.Tainted {
		text += " --tainted " + name
	}
	if e.ResolvesTo.IsValid() {
		text += " --resolves-to " + e.ResolvesTo.String()
	}
	if e.Source.IsValid() {
		text += " --source " + e.Source.String()
	}
	return text
}
