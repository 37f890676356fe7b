package learn

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/internal/review/compose"
	"postern/internal/review/replay"
	"postern/rules"
)

// sender is a client's name or, if it has none, its address. Under run it is neither.
type sender struct {
	client string
	source netip.Addr
}

// senderOf makes up a name for a monitored machine that has no block, since its addresses may not last.
func (l *Learner) senderOf(d audit.Decision) sender {
	if known := replay.ClientOf(l.base, d); known.Name != "" {
		return sender{client: known.Name}
	}
	mac, _ := net.ParseMAC(d.Session)
	name := "machine-" + strings.ReplaceAll(mac.String(), ":", "")
	if len(mac) == 6 && d.Reason == string(reason.Monitor) && len(l.machines) < maxHosts && l.base.Client(name).Name == "" {
		l.machines[name] = mac
	}
	if l.machines[name] != nil {
		return sender{client: name}
	}
	return sender{source: address.Canonical(d.Source)}
}

// view is the policy as it holds for the sender.
func (s sender) view(policy *rules.Policy) (*rules.Policy, netip.Addr) {
	if s.client == "" {
		return policy, s.source
	}
	c := policy.Client(s.client)
	return policy.For(c), append(slices.Clip(c.Addresses), netip.Addr{})[0]
}

// byGroup names a group in place of its members, if all of them are among the clients.
func (l *Learner) byGroup(clients []string) (names []string) {
	members := map[string][]string{}
	for _, c := range l.base.Clients() {
		for _, group := range c.Groups {
			members[group] = append(members[group], c.Name)
		}
	}
	rest := slices.Clone(clients)
	for _, group := range slices.SortedFunc(maps.Keys(members), func(a, b string) int { return cmp.Or(len(members[b])-len(members[a]), strings.Compare(a, b)) }) {
		inGroup := func(name string) bool { return slices.Contains(members[group], name) }
		if slices.ContainsFunc(rest, inGroup) && !slices.ContainsFunc(members[group], func(name string) bool { return !slices.Contains(clients, name) }) {
			names, rest = append(names, group), slices.DeleteFunc(rest, inGroup)
		}
	}
	return append(names, rest...)
}

// writeClients declares the machines that have been given a name, and lets the file refer to the base's.
func (l *Learner) writeClients(f *compose.File) {
	for _, c := range l.base.Clients() {
		writeClient(f.Beside(), c)
	}
	for _, name := range slices.Sorted(maps.Keys(l.machines)) {
		f.Gap()
		f.Comment("No client block has this machine. Give it a name and groups in the policy, and learn again.")
		writeClient(f, outline.Client{Name: name, MAC: l.machines[name]})
	}
}

func writeClient(f *compose.File, c outline.Client) {
	f.Block("client", c.Name, func() {
		if c.MAC != nil {
			f.Set("mac", compose.Quote(c.MAC.String()))
		}
		f.Strings("addresses", spell(c.Addresses))
		f.Strings("groups", c.Groups)
	})
}

// entrance is a way into the segment that was used while it was only monitored.
type entrance struct {
	from, to netip.Addr
	protocol rules.Protocol
}

func (l *Learner) wantEntrance(d audit.Decision) {
	a, ok := l.attemptOf(d)
	f := rules.Flow{Source: address.Canonical(d.Source), Address: a.address, Protocol: a.protocol, Port: a.port}
	way := entrance{f.Source, f.Address, f.Protocol}
	switch {
	case !ok || !f.Source.IsValid() || !f.Address.IsValid():
	case l.entrances[way] == nil && len(l.entrances) == maxHosts:
		l.missed++
	case l.isOpen(f):
	default:
		if i, known := slices.BinarySearch(l.entrances[way], f.Port); !known {
			l.entrances[way] = slices.Insert(l.entrances[way], i, f.Port)
		}
	}
}

func (l *Learner) isOpen(f rules.Flow) bool {
	q := judge.About(f)
	q.Way = judge.Inbound
	return judge.Judge{Policy: l.base}.Ask(q).Verdict == rules.Allow
}

func (l *Learner) writeEntrances(f *compose.File) {
	for _, way := range slices.SortedFunc(maps.Keys(l.entrances), func(a, b entrance) int {
		return cmp.Or(a.from.Compare(b.from), a.to.Compare(b.to), cmp.Compare(a.protocol, b.protocol))
	}) {
		f.Gap()
		f.Block("inbound", f.Label(fmt.Sprintf("learned-%s-to-%s", way.protocol, way.to)), func() {
			f.Strings("from", []string{way.from.String()})
			f.Strings("to", []string{way.to.String()})
			f.Strings("protocols", []string{way.protocol.String()})
			if way.protocol != rules.ICMP {
				f.Ports(ranges(l.entrances[way]))
			}
		})
	}
}
