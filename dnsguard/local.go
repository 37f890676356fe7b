package dnsguard

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"postern/internal/session"
	"postern/rules"
)

const localTTL = 60

// local answers for the names that no upstream may be asked about.
func local(policy *rules.Policy, name rules.Name, qtype uint16) (a answer) {
	zone := policy.Zone(name)
	header := dns.RR_Header{Name: name.String() + ".", Rrtype: qtype, Class: dns.ClassINET, Ttl: localTTL}
	var addresses []netip.Addr
	switch {
	case zone != nil && zone.Records[name] != nil:
		addresses = zone.Records[name]
	case dns.IsSubDomain("localhost.", header.Name):
		addresses = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	default:
		target := policy.RecordName(reversed(name))
		if !target.IsValid() {
			return answer{rcode: dns.RcodeNameError}
		}
		if qtype == dns.TypePTR {
			a.records = []dns.RR{&dns.PTR{Hdr: header, Ptr: target.String() + "."}}
		}
	}
	for _, found := range addresses {
		if found.Is4() && qtype == dns.TypeA {
			a.records = append(a.records, &dns.A{Hdr: header, A: found.AsSlice()})
		} else if found.Is6() && qtype == dns.TypeAAAA {
			a.records = append(a.records, &dns.AAAA{Hdr: header, AAAA: found.AsSlice()})
		}
	}
	return a
}

// standIn answers for a name that must not reach an upstream before an operator approves.
func standIn(s *session.Session, name rules.Name, qtype uint16) (a answer) {
	if qtype == dns.TypeA {
		header := dns.RR_Header{Name: name.String() + ".", Rrtype: qtype, Class: dns.ClassINET, Ttl: 1}
		a.records = []dns.RR{&dns.A{Hdr: header, A: s.StandIn(name).AsSlice()}}
	}
	return a
}

// reversed gives the address that a reverse lookup asks about. It is invalid for any other name.
func reversed(name rules.Name) netip.Addr {
	labels := strings.Split(name.String(), ".")
	slices.Reverse(labels)
	var text string
	switch {
	case len(labels) == 2+4 && labels[0] == "arpa" && labels[1] == "in-addr":
		text = strings.Join(labels[2:], ".")
	case len(labels) == 2+32 && labels[0] == "arpa" && labels[1] == "ip6":
		for group := range slices.Chunk(labels[2:], 4) {
			text += ":" + strings.Join(group, "")
		}
	}
	a, _ := netip.ParseAddr(strings.TrimPrefix(text, ":"))
	return a
}
