package rules

import (
	"net"
	"net/netip"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/rules/internal/syntax"
)

// clients holds the client blocks.
type clients struct {
	names  map[[6]byte]string
	owners map[netip.Addr][6]byte
	list   []outline.Client
}

// Clients lists the client blocks. Their type is internal, and no promise.
func (p *Policy) Clients() []outline.Client { return p.clients.list }

// Owner is the client block that reserves an address, or the zero one. Its type is internal, and no promise.
func (p *Policy) Owner(a netip.Addr) outline.Client {
	if mac, reserved := p.clients.owners[a]; reserved {
		return outline.Client{Name: p.clients.names[mac], MAC: mac[:]}
	}
	return outline.Client{}
}

// ClientName is the name that a client block gives to a hardware address, or empty.
func (p *Policy) ClientName(mac [6]byte) string { return p.clients.names[mac] }

// MayUse reports whether no client block reserves the address for another hardware address.
func (p *Policy) MayUse(mac [6]byte, a netip.Addr) bool {
	owner, reserved := p.clients.owners[a]
	return !reserved || owner == mac
}

// inboundRule is an allow rule whose sources are its from.
type inboundRule struct {
	*rule
	to    *prefixSet
	draft *draft
}

// DecideInbound judges a flow from f.Source into a gateway's segment.
func (p *Policy) DecideInbound(f Flow) Decision {
	for _, r := range p.inbound {
		if r.sources.contains(address.Canonical(f.Source)) && !r.to.limits(address.Canonical(f.Address)) && r.covers(f.Protocol, f.Port) {
			return Decision{Verdict: Allow, Rule: r.name, Reason: ReasonInboundRule}
		}
	}
	return Decision{Reason: ReasonNoInboundRule}
}

func (d *decoder) inbound(b block) {
	r := d.newDraft(b, Allow)
	d.attributes(b, attributes{
		"from":      func(v syntax.Value) { r.sources = syntax.Some(d.Reader, v, parsePrefix) },
		"to":        func(v syntax.Value) { r.cidrs = syntax.Some(d.Reader, v, parsePrefix) },
		"ports":     func(v syntax.Value) { r.ports = syntax.Some(d.Reader, v, parsePorts) },
		"protocols": func(v syntax.Value) { r.protocols = syntax.Some(d.Reader, v, parseProtocol) },
	})
	d.require(b, "from", "block", `say who may come in, as in from = ["192.0.2.0/24"]`)
	d.checkPorts(b, r)
	d.policy.inbound = append(d.policy.inbound, &inboundRule{r.compile(), newPrefixSet(r.cidrs), r})
}

func (d *decoder) client(b block) {
	var mac [6]byte
	var addresses []netip.Addr
	d.attributes(b, attributes{
		"mac": func(v syntax.Value) {
			var ok bool
			mac, ok = syntax.One(d.Reader, v, parseMAC)
			if ok {
				d.unique("client with the mac "+net.HardwareAddr(mac[:]).String(), v.Range, "merge the two")
			}
		},
		"addresses": func(v syntax.Value) {
			addresses = syntax.Some(d.Reader, v, parseAddress)
			for _, a := range addresses {
				d.unique("client with the address "+a.String(), v.Range, "list it once")
			}
		},
	})
	d.require(b, "mac", "client", `add its hardware address, as in mac = "52:54:00:12:34:56"`)
	d.policy.clients.names[mac] = b.label
	d.policy.clients.list = append(d.policy.clients.list, outline.Client{Name: b.label, MAC: mac[:], Addresses: addresses})
	for _, a := range addresses {
		d.policy.clients.owners[a] = mac
	}
}

func parseMAC(text string) ([6]byte, error) {
	if mac, _ := net.ParseMAC(text); len(mac) == 6 {
		return [6]byte(mac), nil
	}
	return [6]byte{}, syntax.Wrong(text, "is not a hardware address", `write one such as "52:54:00:12:34:56"`)
}
