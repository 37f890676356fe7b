package learn

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules"
)

// dnsPort is answered by postern's resolver, so a domain rule for it admits lookups and no flow.
const dnsPort = 53

// purpose is why a rule is proposed. Rules are written in this order.
type purpose int

const (
	forNames purpose = iota
	forRequests
	forAddresses
	forLookups
	forRefusedLookups
)

// proposal is one allow rule. Every combination of its lists was attempted.
type proposal struct {
	purpose        purpose
	hosts          []host
	sources        []netip.Addr
	clients        []string
	protocols      []rules.Protocol
	ports          []uint16
	resolvesTo     []netip.Addr
	methods, paths []string
}

func (p proposal) key() string {
	return fmt.Sprintf("%v %d %v %v %v %v %v %v %v", p.purpose, p.protocols, p.ports, p.resolvesTo, p.sources, p.clients, p.hosts, p.methods, p.paths)
}

// settleDialed learns by address the web flows that never stated a name. One that failed
// to connect, beside others that did state one, is taken for a name's spare address.
func (l *Learner) settleDialed() {
	namedOn := map[uint16]bool{}
	for a := range l.named {
		namedOn[a.port] = true
	}
	for a := range l.dialed {
		switch {
		case l.named[a]:
		case !l.connected[a] && namedOn[a.port]:
			l.refuse(a.target(), "it did not connect, and is probably another address of a name")
		default:
			l.want(a, true)
		}
	}
}

// attempts lists what the rules must cover, in a fixed order.
func (l *Learner) attempts() []attempt {
	l.settleDialed()
	var list []attempt
	used := map[attempt]bool{}
	for a := range l.wanted {
		switch lookup := (attempt{host: host{name: a.name}}); {
		case l.stopped[a.destination()], l.stopped[lookup]:
		case a.method == "" && l.isLimited(a.name):
			l.refuse(a.name.String(), "its requests are limited, and a rule for the whole name would lift that")
		default:
			lookup.sender = a.sender
			list, used[lookup] = append(list, a), used[lookup] || a.protocol != 0
		}
	}
	list = slices.DeleteFunc(list, func(a attempt) bool { return used[a] })
	slices.SortFunc(list, func(a, b attempt) int {
		return cmp.Or(strings.Compare(a.name.String(), b.name.String()), a.address.Compare(b.address), a.source.Compare(b.source), strings.Compare(a.client, b.client),
			cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.port, b.port), strings.Compare(a.path, b.path), strings.Compare(a.method, b.method))
	})
	return list
}

// proposals starts with a rule for each attempt, and joins those that differ in one list alone.
func (l *Learner) proposals() []proposal {
	var list []proposal
	for _, a := range l.attempts() {
		p := proposal{hosts: []host{a.destination().host}, protocols: []rules.Protocol{a.protocol}}
		switch {
		case a.protocol == 0 && l.wanted[a]:
			p.purpose, p.protocols[0], p.ports = forLookups, rules.TCP, []uint16{dnsPort}
		case a.protocol == 0:
			p.purpose, p.protocols[0], p.ports = forRefusedLookups, rules.TCP, []uint16{80, 443}
		case a.method != "":
			p.purpose, p.methods, p.paths = forRequests, []string{a.method}, []string{a.path}
		case !a.name.IsValid():
			p.purpose = forAddresses
		}
		if a.port != 0 {
			p.ports = []uint16{a.port}
		}
		if a.name.IsValid() && a.address.IsValid() {
			p.resolvesTo = []netip.Addr{a.address}
		}
		if a.source.IsValid() {
			p.sources = []netip.Addr{a.source}
		}
		if a.client != "" {
			p.clients = []string{a.client}
		}
		list = append(list, p)
	}
	list = join(list, func(p *proposal) *[]uint16 { return &p.ports })
	list = join(list, func(p *proposal) *[]string { return &p.methods })
	list = join(list, func(p *proposal) *[]string { return &p.paths })
	list = join(list, func(p *proposal) *[]rules.Protocol { return &p.protocols })
	list = join(list, func(p *proposal) *[]netip.Addr { return &p.resolvesTo })
	list = join(list, func(p *proposal) *[]netip.Addr { return &p.sources })
	list = join(list, func(p *proposal) *[]string { return &p.clients })
	list = join(list, func(p *proposal) *[]host { return &p.hosts })
	byKey := map[string]proposal{}
	for _, p := range list {
		byKey[p.key()] = p
	}
	list = nil
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		list = append(list, byKey[key])
	}
	return list
}

// join merges along one list. An empty list means something else, and joins no other.
func join[T any](list []proposal, field func(*proposal) *[]T) (joined []proposal) {
	index := map[string]int{}
	for _, p := range list {
		rest := p
		*field(&rest) = nil
		key := fmt.Sprint(*field(&p) == nil, rest.key())
		if i, found := index[key]; found {
			*field(&joined[i]) = append(*field(&joined[i]), *field(&p)...)
		} else {
			index[key], joined = len(joined), append(joined, p)
		}
	}
	return joined
}

// ranges takes ports in order.
func ranges(ports []uint16) (list []outline.PortRange) {
	for _, port := range ports {
		if last := len(list) - 1; last >= 0 && list[last].High+1 == port {
			list[last].High = port
		} else {
			list = append(list, outline.PortRange{Low: port, High: port})
		}
	}
	return list
}
