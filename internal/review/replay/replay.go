// Package replay puts the flows of audit logs to two policies. It must never
// trust a log's verdicts: the log may have been written under a third policy.
package replay

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/lang/urlpath"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/internal/review/diff"
	"postern/rules"
)

// maxDistinct bounds the changed flows that are kept. Further ones are only counted.
const maxDistinct = 100_000

// Result is what would have gone differently. Its numbers count decisions.
type Result struct {
	Replayed int `json:"replayed"`
	Changed  int `json:"changed"`
	// Skipped counts those whose records do not say enough, as in a folded flood, and torn lines.
	Skipped int `json:"skipped"`
	// Flows is in order of kind, the most frequent first.
	Flows []Flow `json:"flows"`
}

// Flow is one past flow, lookup or request whose outcome changes.
type Flow struct {
	Kind    diff.Kind    `json:"kind"`
	Count   int          `json:"count"`
	Inbound bool         `json:"inbound,omitempty"`
	Tool    string       `json:"tool,omitempty"`
	Example diff.Example `json:"flow"`
	Before  diff.Answer  `json:"before"`
	After   diff.Answer  `json:"after"`
	order   int
}

type question struct {
	tainted outline.Taints
	rules.Flow
	tool    string
	way     judge.Way
	flagged bool
	// clients is the sender's name in each policy.
	clients [2]string
	// monitored says that it passed only because its client was watched, and toClient that it went to another.
	monitored, toClient bool
}

type replayer struct {
	Result
	// policies holds the two for each tool, and under "" for no tool.
	policies map[string][2]*rules.Policy
	own      []netip.Addr
	changed  map[question]*Flow
}

// Run replays logs, in memory that does not grow with their length.
func Run(before, after *rules.Policy, own []netip.Addr, logs []string) (*Result, error) {
	r := &replayer{policies: map[string][2]*rules.Policy{"": {before, after}}, own: own, changed: map[question]*Flow{}}
	for _, path := range logs {
		for record, err := range audit.Records(path) {
			switch {
			case errors.As(err, new(*audit.TornError)):
				r.Skipped++
			case err != nil:
				return nil, err
			default:
				r.replay(record)
			}
		}
	}
	r.Flows = []Flow{}
	for _, f := range slices.SortedFunc(maps.Values(r.changed), func(a, b *Flow) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), b.Count-a.Count, a.order-b.order)
	}) {
		r.Flows = append(r.Flows, *f)
	}
	return &r.Result, nil
}

func (r *replayer) replay(record audit.Record) {
	// The end of a flow is its second record.
	if why := rules.Reason(record.Reason); record.Verdict == "" || why == reason.Closed || why == reason.Revoked ||
		!slices.Contains([]audit.Kind{audit.DNS, audit.Flow, audit.HTTP}, record.Kind) {
		return
	}
	count := max(1, record.Count)
	q, ok := questionOf(record)
	if !ok {
		r.Skipped += count
		return
	}
	inner, _ := address.Embedded(q.Address)
	q.Own = slices.Contains(r.own, q.Address) || slices.Contains(r.own, inner)
	r.Replayed += count
	policies := r.forTool(q.tool)
	for i, policy := range policies {
		q.clients[i] = ClientOf(policy, record.Decision).Name
	}
	// What was only watched is put to the new policy as that would be enforced.
	before, after := q.putTo(policies[0], q.clients[0], q.monitored), q.putTo(policies[1], q.clients[1], false)
	kind := diff.KindOf(diff.OutcomeOf(before), diff.OutcomeOf(after))
	if kind == 0 {
		return
	}
	r.Changed += count
	if q.Name.IsValid() && q.Protocol != 0 {
		// One name has many addresses, and the first stands for those that change alike.
		shared := q
		shared.Address = netip.Addr{}
		if known := r.changed[shared]; known == nil || known.Kind == kind && known.After.Rule == after.Rule {
			r.note(shared, q, kind, count, diff.AnswerOf(policies[0], before), diff.AnswerOf(policies[1], after))
			return
		}
	}
	r.note(q, q, kind, count, diff.AnswerOf(policies[0], before), diff.AnswerOf(policies[1], after))
}

func (r *replayer) note(key, q question, kind diff.Kind, count int, before, after diff.Answer) {
	if r.changed[key] == nil && len(r.changed) < maxDistinct {
		r.changed[key] = &Flow{Kind: kind, Inbound: q.way == judge.Inbound, Tool: q.tool, Example: diff.ExampleOf(q.Flow), Before: before, After: after, order: len(r.changed)}
		r.changed[key].Example.Client = cmp.Or(q.clients[1], q.clients[0])
	}
	if f := r.changed[key]; f != nil {
		f.Count += count
	}
}

func (r *replayer) forTool(name string) [2]*rules.Policy {
	whole := r.policies[""]
	if name != "" && whole[0].Tooling().Tool(name) == nil && whole[1].Tooling().Tool(name) == nil {
		name = " " // the tools that neither policy has fare alike
	}
	if _, known := r.policies[name]; !known {
		r.policies[name] = [2]*rules.Policy{whole[0].ForTool(name, nil), whole[1].ForTool(name, nil)}
	}
	return r.policies[name]
}

// ClientOf finds the block of the machine that a record came from, or the zero one.
func ClientOf(policy *rules.Policy, d audit.Decision) outline.Client {
	if !d.Source.IsValid() || d.Inbound {
		return outline.Client{}
	}
	if mac, _ := net.ParseMAC(d.Session); len(mac) == 6 {
		return policy.Client(policy.ClientName([6]byte(mac)))
	}
	return policy.Client(cmp.Or(policy.Client(d.Session).Name, policy.Owner(d.Source).Name))
}

func questionOf(record audit.Record) (q question, ok bool) {
	q = question{tool: record.Tool, flagged: strings.HasPrefix(record.Rule, "--host-port")}
	if rules.Reason(record.Reason) == rules.ReasonTainted {
		q.tainted = outline.TaintsOf(record.Taints...)
	}
	if words := strings.Fields(record.Detail); record.Kind == audit.HTTP && len(words) > 1 { // which begins with the first action
		if a := outline.Action(words[0] + " " + strings.TrimSuffix(words[1], ",")); a.Is(outline.Invoke) {
			q.Action, q.tool = a, ""
		} else if a.Is(outline.Update) || a.Is(outline.Delete) {
			q.Action = a
		}
	}
	q.monitored, q.toClient = rules.Reason(record.Reason) == reason.Monitor, record.Rule == judge.MonitoredInbound
	switch {
	case record.Kind == audit.DNS:
		q.way = judge.Lookup
	case record.Inbound:
		q.way = judge.Inbound
	case rules.Reason(record.Reason) == rules.ReasonHostPort, strings.HasPrefix(record.Rule, "host_port."):
		q.way = judge.HostPort
	}
	q.Source, q.Address = record.Source, address.Canonical(record.Address)
	var err error
	if record.Name != "" {
		if q.Name, err = rules.ParseName(record.Name); err != nil {
			return q, false
		}
	}
	if record.Kind == audit.DNS {
		return q, q.Name.IsValid()
	}
	q.Port, q.Method, q.Path = record.Port, record.Method, record.Path
	q.Unpinned = rules.Reason(record.Reason) == rules.ReasonNameMismatch || record.Rule == judge.MonitoredAddress && q.Name.IsValid()
	if q.Method != "" {
		if q.Path, err = urlpath.Normalize(q.Path); err != nil {
			return q, false
		}
	}
	if number, err := strconv.ParseUint(record.Protocol, 10, 8); err == nil {
		q.Protocol = rules.Protocol(number)
	}
	for _, p := range []rules.Protocol{rules.TCP, rules.UDP, rules.ICMP} {
		if record.Protocol == p.String() {
			q.Protocol = p
		}
	}
	// No policy has a say in what --publish opened.
	return q, q.Protocol != 0 && (q.Name.IsValid() || q.Address.IsValid()) && rules.Reason(record.Reason) != reason.Publish
}

func (q question) putTo(policy *rules.Policy, client string, monitored bool) rules.Decision {
	if policy.Clients() != nil {
		policy = policy.For(policy.Client(client))
	}
	asked := judge.About(q.Flow)
	asked.Way, asked.Flagged = q.way, q.flagged
	asked.Monitored, asked.ToMonitored, asked.ToClient = monitored, monitored, q.toClient
	d := judge.Judge{Policy: policy.Tainted(q.tainted)}.Ask(asked).Decision
	if q.Method != "" {
		d.Inspect = rules.InspectNone
	}
	return d
}
