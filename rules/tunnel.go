package rules

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"postern/internal/lang/budget"
	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// ReasonTunnelling is the reason for refusing a new name under a domain that has been sent too many.
const ReasonTunnelling Reason = "dns_tunnelling"

const (
	defaultTunnelBytes  = 4 << 10
	defaultTunnelWindow = 10 * time.Minute
)

// tunnelling is the block of that name. What was left out is zero.
type tunnelling struct {
	budget.Tunnelling
	action string
}

func (d *decoder) tunnelling(b block) {
	t := &d.policy.tunnelling
	d.attributes(b, attributes{
		"max_bytes": func(v syntax.Value) { t.MaxBytes = d.size(v, 1, 1<<30) },
		"window":    func(v syntax.Value) { t.Window, _ = syntax.One(d.Reader, v, parseWindow) },
		"action": func(v syntax.Value) {
			t.action, _ = syntax.One(d.Reader, v, parseChoice("an action", "deny", "kill", "off"))
		},
	})
}

// Tunnelling returns the threshold for DNS tunnelling, and whether it is on. Its type is internal, and no promise.
func (p *Policy) Tunnelling() (t budget.Tunnelling, on bool) {
	t = p.tunnelling.Tunnelling
	t.MaxBytes, t.Window = cmp.Or(t.MaxBytes, defaultTunnelBytes), cmp.Or(t.Window, defaultTunnelWindow)
	return t, p.tunnelling.action != "off"
}

// AsksUpstream reports whether an allowed lookup of the name is put to a resolver.
func (p *Policy) AsksUpstream(n Name) bool {
	if zone := p.Zone(n); zone != nil {
		return zone.Upstreams != nil && zone.Records[n] == nil
	}
	return !n.within("in-addr.arpa") && !n.within("ip6.arpa") && !n.within("localhost")
}

// ChosenLabels splits an allowed name into the labels that the client was free
// to choose, and the domain whose servers would see them. There are none in a
// name that the policy spells out.
func (p *Policy) ChosenLabels(f Flow) (labels, domain string) {
	m, name := p.begin(Flow{Source: f.Source, Name: f.Name}, true), f.Name.text
	p.names.listing(outline.Pattern{Name: name}, m.byName)
	if m.allow != nil {
		return "", name
	}
	if zone := p.Zone(f.Name); zone != nil {
		domain = zone.Name.text
	} else {
		// The widest wildcard counts, so that narrower ones inside it add no allowance.
		widest := ""
		for above := name; above != ""; m.allow, m.lapsed = nil, nil {
			above = parent(above)
			p.names.listing(outline.Pattern{Name: above, Below: true}, m.byName)
			if (m.allow != nil || m.lapsed != nil) && above != "" {
				widest = above
			}
		}
		domain = registered(name)
		if len(widest) > len(domain) || widest != "" && !isRegistry(widest) {
			domain = widest
		}
	}
	return strings.TrimSuffix(name[:len(name)-len(domain)], "."), domain
}

// isRegistry leaves out the suffixes that companies list for their customers:
// names below those cost nothing, and one party's servers see them all.
func isRegistry(name string) bool {
	suffix, icann := publicsuffix.PublicSuffix(name)
	return icann && suffix == name
}

// registered gives the part of a name that someone had to register.
func registered(name string) string {
	for strings.Count(name, ".") > 1 && !isRegistry(parent(name)) {
		name = parent(name)
	}
	return name
}

// DecideTunnelling gives the decision for a client that has passed the threshold.
func (p *Policy) DecideTunnelling(source netip.Addr) Decision {

	return p.trip(p.refuse("dns.tunnelling", ReasonTunnelling, p.tunnelling.action == "kill", source), onOutboundDNS, source)
}
