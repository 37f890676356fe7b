package firewall

import (
	"fmt"
	"net/netip"

	"postern/internal/net/packet"
)

// Gate describes one address family of the link between a wrapped command and its gate.
type Gate struct {
	// Interface is the gate's end of the link.
	Interface string
	// Address is the gate's own, and Client the command's.
	Address, Client netip.Addr
	// RelayPort is where the transparent listener is, and ProxyPort the explicit proxy.
	RelayPort, ProxyPort uint16
}

// Ruleset gives the rules of a gate. They judge nothing, so no reload changes
// them: each packet that is not for the resolver, the proxy or an admitted flow
// waits in a queue, and comes through the chain again with its fate as its mark.
func (g Gate) Ruleset() Ruleset {
	s := script{ipv6: g.Address.Is6()}
	toGate := fmt.Sprintf("-s %s -d %s", g.Client, g.Address)

	s.table("mangle", sortChain, deliverChain)
	s.rule("PREROUTING", "-i", g.Interface, "-j", sortChain)
	s.rule(deliverChain, s.mark(packet.Deliver))
	s.rule(deliverChain, "-j ACCEPT")
	s.rule(sortChain, "-p tcp ! --syn -m socket --transparent -j", deliverChain)
	s.rule(sortChain, "-p tcp", s.marked(packet.Relay), divert(g.Address, g.RelayPort))
	s.rule(sortChain, "-m mark ! --mark", s.bits(packet.Drop), "-j ACCEPT")
	s.rule(sortChain, toGate, "-p udp --dport 53 -j", deliverChain)
	s.rule(sortChain, toGate, "-p tcp --dport 53 -j", deliverChain)
	s.rule(sortChain, toGate, fmt.Sprintf("-p tcp --dport %d -j", g.ProxyPort), deliverChain)
	if s.ipv6 {
		// The client's kernel sends these by itself: neighbour discovery, and multicast listener reports.
		s.rule(sortChain, "-p ipv6-icmp --icmpv6-type 135 -j", deliverChain)
		s.rule(sortChain, "-d ff02::16 -p ipv6-icmp --icmpv6-type 143 -j DROP")
	}
	s.rule(sortChain, queue(egressQueue))
	s.line("COMMIT")

	s.table("filter", fateChain)
	for _, chain := range []string{"INPUT", "FORWARD"} {
		s.rule(chain, "-j", fateChain)
		// A rule, and not the chain's policy: after a change of that, the kernel keeps iptables-restore waiting for some 20 ms.
		s.rule(chain, "-j DROP")
	}
	s.rule(fateChain, s.marked(packet.Deliver), "-j ACCEPT")
	s.rule(fateChain, s.marked(packet.Relay), "-j ACCEPT")
	s.rejections()
	s.line("COMMIT")
	return s.ruleset()
}
