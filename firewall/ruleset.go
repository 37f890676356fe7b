// Package firewall writes the gate's iptables rules, loads them, and carries
// packets from the kernel to their judge and verdicts back. It must never let a
// packet pass because the judge is absent.
package firewall

import (
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/packet"
	"postern/rules"
)

const (
	queueNumber = 0
	// Chains in the mangle table sort packets, and the one in filter carries out the result.
	sortChain    = "POSTERN"
	deliverChain = "POSTERN-DELIVER"
	fateChain    = "POSTERN-FATE"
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

// Ruleset is the input of one iptables-restore.
type Ruleset struct {
	IPv6 bool
	Text string
}

// Ruleset gives the rules of a gate. They judge nothing themselves: each packet
// that is not for the resolver, the proxy or an admitted flow waits in a queue,
// and comes through the chain again with its fate as its mark.
func (g Gate) Ruleset(policy *rules.Policy) Ruleset {
	var text strings.Builder
	line := func(words ...string) { text.WriteString(strings.Join(words, " ") + "\n") }
	marked := func(fate packet.Fate) string { return fmt.Sprintf("-m mark --mark %#x", uint32(fate)) }
	client, gate := "-s "+g.Client.String(), "-d "+g.Address.String()

	line("*mangle")
	line(":"+sortChain, "- [0:0]")
	line(":"+deliverChain, "- [0:0]")
	line("-A PREROUTING -i", g.Interface, "-j", sortChain)
	line("-A", deliverChain, fmt.Sprintf("-j MARK --set-mark %#x", uint32(packet.Deliver)))
	line("-A", deliverChain, "-j ACCEPT")
	line("-A", sortChain, "-p tcp ! --syn -m socket --transparent -j", deliverChain)
	line("-A", sortChain, "-p tcp", marked(packet.Relay), fmt.Sprintf("-j TPROXY --on-ip %s --on-port %d", g.Address, g.RelayPort))
	line("-A", sortChain, "-m mark ! --mark 0x0 -j ACCEPT")
	resolver := client
	if policy.AllowsDirectDNS() {
		resolver += " " + gate
	}
	line("-A", sortChain, resolver, "-p udp --dport 53 -j", deliverChain)
	line("-A", sortChain, resolver, "-p tcp --dport 53 -j", deliverChain)
	line("-A", sortChain, client, gate, fmt.Sprintf("-p tcp --dport %d -j", g.ProxyPort), deliverChain)
	closed, unreachable, prohibited := "icmp-port-unreachable", "icmp-host-unreachable", "icmp-admin-prohibited"
	if g.Address.Is6() {
		closed, unreachable, prohibited = "icmp6-port-unreachable", "icmp6-addr-unreachable", "icmp6-adm-prohibited"
		// The client's kernel sends these by itself: neighbour discovery, and multicast listener reports.
		line("-A", sortChain, "-p ipv6-icmp --icmpv6-type 135 -j", deliverChain)
		line("-A", sortChain, "-d ff02::16 -p ipv6-icmp --icmpv6-type 143 -j DROP")
	}
	line("-A", sortChain, fmt.Sprintf("-j NFQUEUE --queue-num %d", queueNumber))
	line("COMMIT")

	line("*filter")
	line(":INPUT DROP [0:0]")
	line(":FORWARD DROP [0:0]")
	line(":"+fateChain, "- [0:0]")
	line("-A INPUT -j", fateChain)
	line("-A FORWARD -j", fateChain)
	line("-A", fateChain, marked(packet.Deliver), "-j ACCEPT")
	line("-A", fateChain, marked(packet.Relay), "-j ACCEPT")
	line("-A", fateChain, "-p tcp", marked(packet.Closed), "-j REJECT --reject-with tcp-reset")
	line("-A", fateChain, marked(packet.Closed), "-j REJECT --reject-with", closed)
	line("-A", fateChain, marked(packet.Unreachable), "-j REJECT --reject-with", unreachable)
	line("-A", fateChain, marked(packet.Prohibited), "-j REJECT --reject-with", prohibited)
	line("COMMIT")
	return Ruleset{IPv6: g.Address.Is6(), Text: text.String()}
}
