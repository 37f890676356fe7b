package rules

import (
	"fmt"
	"net/netip"

	"postern/internal/net/address"
	"postern/rules/internal/syntax"
)

// Zone is a part of the name space whose names resolve without an allow rule,
// from its own records and upstreams alone.
type Zone struct {
	Name      Name
	Upstreams []netip.AddrPort
	Records   map[Name][]netip.Addr
}

// Upstreams lists the resolvers for names in no zone. None means the host's.
func (p *Policy) Upstreams() []netip.AddrPort { return p.upstreams }

// Zone returns the narrowest zone that holds the name, or nil.
func (p *Policy) Zone(n Name) *Zone {
	for name := n.text; name != "" && len(p.zones) > 0; name = parent(name) {
		if zone := p.zones[name]; zone != nil {
			return zone
		}
	}
	return nil
}

// RecordName returns the first name, by spelling, that a zone's records give to
// the address. It is invalid if there is none.
func (p *Policy) RecordName(a netip.Addr) Name { return p.reverse[a] }

func (d *decoder) dns(b block) {
	d.policy.zones, d.policy.reverse = map[string]*Zone{}, map[netip.Addr]Name{}
	var recorded []record
	d.read(b.schema, readers{
		attributes: attributes{
			"upstreams": func(v syntax.Value) { d.policy.upstreams = syntax.Some(d.Reader, v, parseUpstream) },
		},
		blocks: blocks{"zone": func(zone block) { recorded = append(recorded, d.zone(zone)...) }, "tunnelling": d.tunnelling},
	}, b.Body)
	for _, r := range recorded {
		if owner := d.policy.Zone(r.name); owner != r.zone {
			fix := fmt.Sprintf("write the full name, such as %q", r.name.text+"."+r.zone.Name.text)
			if owner != nil {
				fix = fmt.Sprintf("move it to zone %q", owner.Name)
			}
			d.Report(r.key.Range, fmt.Sprintf("%q does not belong to zone %q", r.name, r.zone.Name), fix)
		}
	}
}

// record is kept until every zone is known, to check that it is in the right one.
type record struct {
	key  syntax.Value
	name Name
	zone *Zone
}

func (d *decoder) zone(b block) (recorded []record) {
	if b.label == "" {
		return nil
	}
	name, err := ParseName(b.label)
	if err != nil {
		d.ReportError(b.LabelRanges[0], err)
		return nil
	}
	if !d.unique(fmt.Sprintf("zone %q", name), b.DefRange(), "merge the two") {
		return nil
	}
	zone := &Zone{Name: name, Records: map[Name][]netip.Addr{}}
	d.policy.zones[name.text] = zone
	d.attributes(b, attributes{
		"upstreams": func(v syntax.Value) { zone.Upstreams = syntax.Some(d.Reader, v, parseUpstream) },
		"records":   func(v syntax.Value) { recorded = d.records(zone, v) },
	})
	if len(b.Body.Attributes) == 0 {
		d.Report(b.DefRange(), "this zone has no source of answers", "add upstreams, records or both")
	}
	return recorded
}

func (d *decoder) records(zone *Zone, v syntax.Value) (recorded []record) {
	if !d.Expect(v, syntax.Map) {
		return nil
	}
	for i, key := range v.Keys {
		name, ok := syntax.One(d.Reader, key, ParseName)
		if !ok || !d.unique(fmt.Sprintf("record for %q", name), key.Range, "put all its addresses in one list") {
			continue
		}
		recorded = append(recorded, record{key, name, zone})
		zone.Records[name] = syntax.Some(d.Reader, v.Items[i], parseAddress)
		for _, a := range zone.Records[name] {
			if known := d.policy.reverse[a]; !known.IsValid() || name.text < known.text {
				d.policy.reverse[a] = name
			}
		}
	}
	return recorded
}

func parseUpstream(text string) (netip.AddrPort, error) {
	if a, err := parseAddress(text); err == nil {
		return netip.AddrPortFrom(a, dnsPort), nil
	}
	if upstream, err := netip.ParseAddrPort(text); err == nil && upstream.Port() != 0 {
		return address.CanonicalPort(upstream), nil
	}
	return netip.AddrPort{}, syntax.Wrong(text, "is not the address of a resolver", `write one such as "192.0.2.53", "192.0.2.53:5353" or "[2001:db8::53]:53"`)
}
