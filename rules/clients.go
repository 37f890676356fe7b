package rules

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// clients holds the client blocks, and the place in list of each name, hardware address and address.
type clients struct {
	list      []outline.Client
	byName    map[string]int
	byMAC     map[[6]byte]int
	byAddress map[netip.Addr]int
}

func find[K comparable](c *clients, index map[K]int, key K) outline.Client {
	if i, found := index[key]; found {
		return c.list[i]
	}
	return outline.Client{}
}

// Clients lists the client blocks. Their type is internal, and no promise.
func (p *Policy) Clients() []outline.Client { return p.clients.list }

// Client is the client block with that name, or the zero one. Its type is internal, and no promise.
func (p *Policy) Client(name string) outline.Client { return find(&p.clients, p.clients.byName, name) }

// Owner is the client block that reserves an address, or the zero one. Its type is internal, and no promise.
func (p *Policy) Owner(a netip.Addr) outline.Client { return find(&p.clients, p.clients.byAddress, a) }

// ClientName is the name that a client block gives to a hardware address, or empty.
func (p *Policy) ClientName(mac [6]byte) string { return find(&p.clients, p.clients.byMAC, mac).Name }

// MayUse reports whether no client block reserves the address for another machine.
func (p *Policy) MayUse(mac [6]byte, a netip.Addr) bool {
	owner := p.Owner(a)
	return owner.Name == "" || slices.Equal(owner.MAC, mac[:])
}

// audience is whom a rule or a block is for. The zero audience is everyone.
type audience struct {
	sources *prefixSet
	clients *clientSet
}

// clientSet is a list of clients and groups, and the clients that it comes to.
type clientSet struct {
	written []syntax.Value
	members map[string]bool
}

func (a audience) isLimited() bool { return a != audience{} }

// who is what an audience is matched against.
type who struct {
	source netip.Addr
	client string
}

func (a audience) excludes(w who) bool {
	return a.sources.limits(w.source) || a.clients != nil && !a.clients.members[w.client]
}

func (s *clientSet) outline() *outline.Clients {
	if s == nil {
		return nil
	}
	o := &outline.Clients{Members: s.members}
	for _, entry := range s.written {
		o.Written = append(o.Written, entry.Text)
	}
	return o
}

// audience adds the readers of sources and clients.
func (d *decoder) audience(a *audience, known attributes) attributes {
	known["sources"] = func(v syntax.Value) { a.sources = newPrefixSet(syntax.Some(d.Reader, v, parsePrefix)) }
	known["clients"] = func(v syntax.Value) { a.clients = d.clientSet(v) }
	return known
}

func (d *decoder) clientSet(v syntax.Value) *clientSet {
	set := &clientSet{members: map[string]bool{}}
	if len(syntax.Some(d.Reader, v, asIs)) == len(v.Items) {
		set.written = v.Items
	}
	d.clientSets = append(d.clientSets, set)
	return set
}

// finishClients runs once every client block is known.
func (d *decoder) finishClients() {
	members := map[string][]string{}
	for _, c := range d.policy.clients.list {
		for _, name := range append(slices.Clip(c.Groups), c.Name) {
			members[name] = append(members[name], c.Name)
		}
	}
	unknown := func(kind string, entry syntax.Value) {
		d.Report(entry.Range, fmt.Sprintf("there is no %s named %q", kind, entry.Text),
			syntax.Suggest(entry.Text, slices.Sorted(maps.Keys(members)), "add a client block with that name, or in that group"))
	}
	for _, set := range d.clientSets {
		for _, entry := range set.written {
			if members[entry.Text] == nil {
				unknown("client or group", entry)
			}
			for _, name := range members[entry.Text] {
				set.members[name] = true
			}
		}
	}
	for _, entry := range d.testedClients {
		if d.policy.Client(entry.Text).Name == "" {
			unknown("client", entry)
		}
	}
	for _, group := range d.groups {
		if d.policy.Client(group.Text).Name != "" {
			d.Report(group.Range, fmt.Sprintf("%q is both a group and a client", group.Text), "rename one of them")
		}
	}
}

func (d *decoder) client(b block) {
	all := &d.policy.clients
	c, place := outline.Client{Name: b.label}, len(all.list)
	d.attributes(b, attributes{
		"description": d.description,
		"monitor":     func(v syntax.Value) { c.Monitor = d.Bool(v) },
		"groups": func(v syntax.Value) {
			c.Groups, d.groups = syntax.Some(d.Reader, v, parseWord), append(d.groups, v.Items...)
		},
		"mac": func(v syntax.Value) {
			if mac, ok := syntax.One(d.Reader, v, parseMAC); ok {
				c.MAC, all.byMAC[mac] = mac[:], place
				d.unique("client with the mac "+c.MAC.String(), v.Range, "merge the two")
			}
		},
		"addresses": func(v syntax.Value) {
			c.Addresses = syntax.Some(d.Reader, v, parseAddress)
			for _, a := range c.Addresses {
				all.byAddress[a] = place
				d.unique("client with the address "+a.String(), v.Range, "list it once")
			}
		},
	})
	if !b.has("addresses") {
		d.require(b, "mac", "client", `add its hardware address, as in mac = "52:54:00:12:34:56", or the addresses of one that is routed`)
	}
	all.list, all.byName[c.Name] = append(all.list, c), place
}

func parseMAC(text string) ([6]byte, error) {
	if mac, _ := net.ParseMAC(text); len(mac) == 6 {
		return [6]byte(mac), nil
	}
	return [6]byte{}, syntax.Wrong(text, "is not a hardware address", `write one such as "52:54:00:12:34:56"`)
}

func parseWord(text string) (string, error) {
	return matching(`\w[\w.-]{0,63}`, "is not a name", "use up to 64 letters, digits, dots, hyphens and underscores")(text)
}
