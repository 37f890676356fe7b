// Package firewall writes postern's iptables rules, loads them, and carries
// packets from the kernel to their judge and verdicts back. It must never let a
// packet pass because the judge is absent, nor touch a rule that is not its own.
package firewall

import (
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/net/packet"
)

const (
	egressQueue  = 7680
	inboundQueue = 7681
	// meterQueue holds the later packets of metered flows.
	meterQueue = 7682

	// chainPrefix begins the name of each of postern's chains.
	chainPrefix = "POSTERN"
	// sortChain gives each packet a fate, and fateChain carries the refusals out.
	sortChain    = "POSTERN-SORT"
	deliverChain = "POSTERN-DELIVER"
	fateChain    = "POSTERN-FATE"
)

// Ruleset is the input of one iptables-restore.
type Ruleset struct {
	IPv6 bool
	Text string
}

// script builds a Ruleset.
type script struct {
	strings.Builder
	ipv6  bool
	marks packet.Marks
}

func (s *script) line(words ...string) { s.WriteString(strings.Join(words, " ") + "\n") }

func (s *script) rule(chain string, words ...string) { s.line("-A "+chain, strings.Join(words, " ")) }

// table opens a table, and makes or empties the chains.
func (s *script) table(name string, chains ...string) {
	s.line("*" + name)
	for _, chain := range chains {
		s.line(":"+chain, "- [0:0]")
	}
}

// rejections answers the packets whose fate is a refusal.
func (s *script) rejections() {
	closed, unreachable, prohibited := "icmp-port-unreachable", "icmp-host-unreachable", "icmp-admin-prohibited"
	if s.ipv6 {
		closed, unreachable, prohibited = "icmp6-port-unreachable", "icmp6-addr-unreachable", "icmp6-adm-prohibited"
	}
	s.rule(fateChain, "-p tcp", s.marked(packet.Closed), "-j REJECT --reject-with tcp-reset")
	s.rule(fateChain, s.marked(packet.Closed), "-j REJECT --reject-with", closed)
	s.rule(fateChain, s.marked(packet.Unreachable), "-j REJECT --reject-with", unreachable)
	s.rule(fateChain, s.marked(packet.Prohibited), "-j REJECT --reject-with", prohibited)
}

func (s *script) ruleset() Ruleset { return Ruleset{s.ipv6, s.String()} }

func (s *script) icmp() string {
	if s.ipv6 {
		return "-p ipv6-icmp"
	}
	return "-p icmp"
}

func (s *script) bits(fate packet.Fate) string {
	return fmt.Sprintf("%#x/%#x", s.marks.Of(fate), s.marks.Mask())
}

func (s *script) marked(fate packet.Fate) string { return "-m mark --mark " + s.bits(fate) }

func (s *script) mark(fate packet.Fate) string { return "-j MARK --set-xmark " + s.bits(fate) }

func queue(number int) string { return fmt.Sprint("-j NFQUEUE --queue-num ", number) }

func divert(to netip.Addr, port uint16) string {
	return fmt.Sprintf("-j TPROXY --on-ip %s --on-port %d", to, port)
}
