package dnsguard

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/rules"
)

const (
	headerSize = 12
	// udpSize is the largest reply that crosses common networks in one piece.
	udpSize = 1232
)

// answer is the outcome of a lookup.
type answer struct {
	rcode     int
	records   []dns.RR
	authority []dns.RR
	// refusal has a reason if the policy withheld the answer, and err is set if upstream gave none.
	refusal rules.Decision
	err     error
	// partial says that some addresses were withheld, and others not.
	partial bool
}

// pack gives nil for a reply that cannot be written.
func (a answer) pack(query *dns.Msg, stream bool) []byte {
	if newerEDNS(query) {
		a = answer{rcode: dns.RcodeBadVers}
	}
	reply := new(dns.Msg).SetRcode(query, a.rcode)
	reply.RecursionAvailable = true
	reply.Answer, reply.Ns = a.records, a.authority
	size := dns.MinMsgSize
	if offered := query.IsEdns0(); offered != nil {
		size = min(int(offered.UDPSize()), udpSize)
		opt := reply.SetEdns0(udpSize, false).IsEdns0()
		if a.refusal.Reason != "" {
			opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: reason.Refusal(a.refusal)})
		} else if a.err != nil {
			opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeNoReachableAuthority, ExtraText: "postern: no upstream resolver gave an answer"})
		}
	}
	if stream {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	packed, _ := reply.Pack()
	return packed
}

func newerEDNS(query *dns.Msg) bool { return query.IsEdns0() != nil && query.IsEdns0().Version() > 0 }

// addressOf is invalid for a record that is not an A or an AAAA.
func addressOf(record dns.RR) netip.Addr {
	var a netip.Addr
	switch r := record.(type) {
	case *dns.A:
		a, _ = netip.AddrFromSlice(r.A)
	case *dns.AAAA:
		a, _ = netip.AddrFromSlice(r.AAAA)
	}
	return address.Canonical(a)
}

func addressesIn(records []dns.RR) []netip.Addr {
	var addresses []netip.Addr
	for _, record := range records {
		if a := addressOf(record); a.IsValid() {
			addresses = append(addresses, a)
		}
	}
	return addresses
}

// stripService takes from an HTTPS or SVCB record the addresses that nobody has
// checked, and the key with which a client would hide the name that it wants.
func stripService(record dns.RR) {
	var service *dns.SVCB
	switch r := record.(type) {
	case *dns.HTTPS:
		service = &r.SVCB
	case *dns.SVCB:
		service = r
	default:
		return
	}
	unwanted := func(key dns.SVCBKey) bool {
		return key == dns.SVCB_ECHCONFIG || key == dns.SVCB_IPV4HINT || key == dns.SVCB_IPV6HINT
	}
	service.Value = slices.DeleteFunc(service.Value, func(value dns.SVCBKeyValue) bool {
		if mandatory, ok := value.(*dns.SVCBMandatory); ok {
			mandatory.Code = slices.DeleteFunc(mandatory.Code, unwanted)
			return len(mandatory.Code) == 0
		}
		return unwanted(value.Key())
	})
}
