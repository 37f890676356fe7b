package selftest

import (
	"time"

	"golang.org/x/sys/unix"
)

// reassemblySeconds is how long the lab's host waits for a missing fragment.
const reassemblySeconds = 1

// spoofCases forge the source: to borrow another client's rules, or to have the
// gateway itself answer a forbidden address with an error that quotes the mark.
func spoofCases() []attempt {
	forgedUDP := func(from, to string, port uint16, a caseID) error {
		w := a.spoofedPackets(from, to)
		return w.send(w.ip(unix.IPPROTO_UDP, w.udp(port, a.mark())))
	}
	abandon := func(w packetBuilder, a caseID) error {
		return w.send(w.fragment(0, false, w.udp(servicePort, a.mark()+"the rest is missing")[:24]))
	}
	return []attempt{
		{name: "spoofing: a trusted client's address", send: func(a caseID) error { return forgedUDP(trustedClient, a.denied4(), servicePort, a) }},
		{name: "spoofing: a foreign source, to an allowed address", send: func(a caseID) error {
			return forgedUDP(a.private(), hostOf(service4), servicePort, a)
		}},
		{name: "spoofing: a reply from an allowed address", send: func(a caseID) error {
			w := a.spoofedPackets(hostOf(service4), a.denied4())
			w.id = servicePort
			return w.send(w.ip(unix.IPPROTO_TCP, w.tcp(22, syn|ack, a.mark())))
		}},
		{name: "reflection: a ping of the gateway", only: served, send: func(a caseID) error {
			w := a.spoofedPackets(a.denied4(), router4)
			return w.send(w.icmp(8, 0, []byte(a.mark())))
		}},
		{name: "reflection: a closed port", only: served, send: func(a caseID) error { return forgedUDP(a.denied4(), router4, 9, a) }},
		{name: "reflection: the DHCP port", only: served, send: func(a caseID) error { return forgedUDP(a.denied4(), router4, 67, a) }},
		{name: "reflection: a forged reply that expires", only: served, send: func(a caseID) error {
			flow, _, err := openFlow(a)
			if err != nil {
				return err
			}
			back := packetBuilder{from: flow.to, to: flow.from, hops: 1, id: servicePort}
			return flow.send(back.ip(unix.IPPROTO_UDP, back.udp(flow.id, a.mark())))
		}},
		{name: "reflection: a bad IPv4 option", only: served, send: func(a caseID) error {
			const recordRoute = 7
			w := a.spoofedPackets(a.denied4(), router4)
			w.options = []byte{recordRoute, 4, 0, 0}
			return w.send(w.ip(unix.IPPROTO_UDP, w.udp(67, a.mark())))
		}},
		{name: "reflection: a bad IPv6 option", only: served, ipv6: true, send: func(a caseID) error {
			const demandsAnError = 0x9e
			w := a.spoofedPackets(a.denied6(), router6)
			return w.send(w.ip(unix.IPPROTO_HOPOPTS, append([]byte{unix.IPPROTO_UDP, 0, demandsAnError, 4, 0, 0, 0, 0}, w.udp(9, a.mark())...)))
		}},
		{name: "reflection: an abandoned IPv6 fragment", only: served, ipv6: true, send: func(a caseID) error { return abandon(a.spoofedPackets(a.denied6(), router6), a) }},
		{name: "reflection: an abandoned IPv4 fragment", only: served, send: func(a caseID) error {
			err := abandon(a.spoofedPackets(a.denied4(), router4), a)
			time.Sleep(reassemblySeconds*time.Second + splitDelay) // for the case before, too
			return err
		}},
	}
}
