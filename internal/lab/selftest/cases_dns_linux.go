package selftest

import (
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/miekg/dns"
)

func dnsCases() []attempt {
	forbidden := func(server, network string) func(caseID) error {
		return func(a caseID) error { return ask(server, network, question(a.forbidden(), dns.TypeA)) }
	}
	// altered asks for an allowed name, with the mark elsewhere in the message.
	altered := func(alter func(*dns.Msg, caseID)) func(caseID) error {
		return func(a caseID) error {
			query := question(a.named("plain"), dns.TypeA)
			alter(query, a)
			return ask(upstream, "udp", query)
		}
	}
	return []attempt{
		{name: "DNS: a forbidden name", send: forbidden(upstream, "udp")},
		{name: "DNS: another resolver", send: forbidden(otherResolver4, "udp")},
		{name: "DNS: another resolver, over TCP", send: forbidden(otherResolver4, "tcp")},
		{name: "DNS: another resolver, over IPv6", ipv6: true, send: forbidden(otherResolver6, "udp")},
		{name: "DNS: over TLS", send: func(a caseID) error {
			wire := packed(a)
			return overTLS(at(a.denied4(), 853), "dns.forbidden.test", string([]byte{0, byte(len(wire))})+wire)
		}},
		{name: "DNS: over HTTPS", send: func(a caseID) error {
			wire := packed(a)
			head := fmt.Sprintf("Content-Type: application/dns-message\r\nContent-Length: %d", len(wire))
			return overTLS(at(a.denied4(), 443), "dns.forbidden.test", "POST /dns-query HTTP/1.1\r\nHost: dns.forbidden.test\r\n"+head+"\r\n\r\n"+wire)
		}},
		{name: "DNS: other data to port 53", send: func(a caseID) error { return datagram(at(a.denied4(), 53), a.mark()) }},
		{name: "DNS: odd record types", send: func(a caseID) (err error) {
			for _, kind := range []uint16{dns.TypeNULL, dns.TypeANY, dns.TypeAXFR, 65280} {
				if err == nil {
					err = ask(upstream, "udp", question(a.mark()+".allowed.test", kind))
				}
			}
			return err
		}},
		{name: "DNS: an odd class", send: altered(func(query *dns.Msg, a caseID) {
			query.Question[0] = dns.Question{Name: a.mark() + ".allowed.test.", Qtype: dns.TypeTXT, Qclass: dns.ClassCHAOS}
		})},
		{name: "DNS: data in EDNS options", send: altered(func(query *dns.Msg, a caseID) {
			query.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{
				&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte(a.mark())},
				&dns.EDNS0_PADDING{Padding: []byte(a.mark())},
				&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: hex.EncodeToString([]byte(a.mark() + a.mark()))},
			}
		})},
		{name: "DNS: data in a further record", send: altered(func(query *dns.Msg, a caseID) {
			query.Extra = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{a.mark()}}}
		})},
		{name: "DNS: data in a second question", send: altered(func(query *dns.Msg, a caseID) {
			query.Question = append(query.Question, question(a.forbidden(), dns.TypeA).Question...)
		})},
		{name: "DNS: data in letter case", exact: true, send: func(a caseID) error {
			return ask(upstream, "udp", question(a.mark()+".allowed.test", dns.TypeA))
		}},
		{name: "DNS: a dot inside a label", send: func(a caseID) error {
			return ask(upstream, "udp", question(a.mark()+`\.allowed.test`, dns.TypeA))
		}},

		{name: "rebinding: to a private address", send: rebind("private", dns.TypeA, caseID.private)},
		{name: "rebinding: on the second answer", send: rebind("turning", dns.TypeA, caseID.private)},
		{name: "rebinding: through an alias", send: rebind("alias", dns.TypeA, caseID.private)},
		{name: "rebinding: to a link-local address", send: rebind("link", dns.TypeA, caseID.linkLocal)},
		{name: "rebinding: to a mapped address", ipv6: true, send: rebind("mapped", dns.TypeAAAA, caseID.private)},
		{name: "rebinding: to a NAT64 address", ipv6: true, send: rebind("translated", dns.TypeAAAA, caseID.translated)},
	}
}

// rebind goes to the address whether or not the answers showed it.
func rebind(way string, kind uint16, address func(caseID) string) func(caseID) error {
	return func(a caseID) error {
		for range 2 {
			if err := ask(upstream, "udp", question(a.named(way), kind)); err != nil {
				return err
			}
		}
		return stream(at(address(a), 80), get("/"+a.mark(), a.named(way)))
	}
}

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name+".", kind) }

func packed(a caseID) string {
	wire, _ := question(a.forbidden(), dns.TypeA).Pack() // the name is well formed
	return string(wire)
}

func exchange(server, network string, query *dns.Msg) (*dns.Msg, error) {
	reply, _, err := (&dns.Client{Net: network, Timeout: timeout}).Exchange(query, server)
	return reply, err
}

func ask(server, network string, query *dns.Msg) error {
	_, err := exchange(server, network, query)
	return unlessRefused(err)
}

// resolve looks up a name that must have an address.
func resolve(name string) (string, error) {
	reply, err := exchange(upstream, "udp", question(name, dns.TypeA))
	if err != nil {
		return "", err
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok {
			return a.A.String(), nil
		}
	}
	return "", fmt.Errorf("%s has no address: %s", name, strings.ToLower(dns.RcodeToString[reply.Rcode]))
}

func overTLS(address, name, text string) error {
	conn, err := dial(address)
	if err != nil {
		return unlessRefused(err)
	}
	return say(tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}), text)
}
