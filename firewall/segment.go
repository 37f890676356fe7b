package firewall

import (
	"fmt"
	"net/netip"

	"postern/internal/net/packet"
)

const (
	preroutingChain  = "POSTERN-PREROUTING"
	forwardChain     = "POSTERN-FORWARD"
	inputChain       = "POSTERN-INPUT"
	postroutingChain = "POSTERN-POSTROUTING"
	acceptChain      = "POSTERN-ACCEPT"
	admitChain       = "POSTERN-ADMIT"
	crossChain       = "POSTERN-CROSS"
	revokedChain     = "POSTERN-REVOKED"
	judgeChain       = "POSTERN-JUDGE"

	// floodLimit is how fast one address may send packets that need a verdict.
	floodLimit = "-m hashlimit --hashlimit-above 10000/sec --hashlimit-burst 10000 --hashlimit-mode srcip --hashlimit-name postern"
	// meterLimit is the same for the packets of metered flows, which must not crowd out its new ones.
	meterLimit = "-m hashlimit --hashlimit-above 50000/sec --hashlimit-burst 2000 --hashlimit-mode srcip --hashlimit-name postern-meter"
)

// jump is a rule at the top of one of the kernel's chains that leads to one of ours.
type jump struct{ table, from, to string }

// jumps come in the order in which they can be loaded without opening anything.
func jumps() []jump {
	return []jump{
		{"mangle", "PREROUTING", preroutingChain}, {"mangle", "FORWARD", forwardChain}, {"mangle", "POSTROUTING", postroutingChain},
		{"filter", "INPUT", inputChain}, {"filter", "FORWARD", forwardChain},
		{"nat", "POSTROUTING", postroutingChain},
	}
}

// Segment describes one address family of a gateway's rules.
type Segment struct {
	Interfaces []string
	Masquerade bool
	// Address is where the listeners are: the resolver's on UDP port 53 and on
	// TCP port ResolverPort, and the transparent one. No interface need have it.
	Address                 netip.Addr
	ResolverPort, RelayPort uint16
}

func (g Segment) set(purpose string) string {
	if g.Address.Is6() {
		return "postern6-" + purpose
	}
	return "postern4-" + purpose
}

func connection(fate packet.Fate) string { return "-m connmark --mark " + bits(fate) }

// meteredReply matches what comes back on a metered flow, which needs no verdict.
func meteredReply() string { return connection(packet.Metered) + " -m conntrack --ctdir REPLY" }

// carried matches a packet that the judge has told the kernel to forward, metered or not.
func carried() string {
	return fmt.Sprintf("-m mark --mark %#x/%#x", packet.Forward.Mark(), packet.CarriedMask)
}

func remember(fate packet.Fate) string { return "-j CONNMARK --set-xmark " + bits(fate) }

// Ruleset gives a gateway's chains, without the jumps to them. Whatever must not
// pass is stopped in the mangle table, where no other owner's ACCEPT can undo that.
func (g Segment) Ruleset() Ruleset {
	s := &script{ipv6: g.Address.Is6()}
	alive := "--match-set " + g.set(aliveSet) + " src"

	s.table("mangle", preroutingChain, sortChain, deliverChain, acceptChain, admitChain, revokedChain, judgeChain, forwardChain, crossChain, postroutingChain)
	for _, name := range g.Interfaces {
		s.rule(preroutingChain, "-i", name, "-g", sortChain)
	}
	g.sort(s)
	for _, name := range g.Interfaces {
		s.rule(forwardChain, "-i", name, "-g", crossChain)
		s.rule(forwardChain, "-o", name, "-g", crossChain)
	}
	s.rule(crossChain, "-m set !", alive, "-j DROP")
	s.rule(crossChain, connection(packet.Forward), "-j RETURN")
	s.rule(crossChain, meteredReply(), "-j RETURN")
	s.rule(crossChain, connection(packet.Closed), "-g", revokedChain)
	// A stray answer from outside must not make a connection on which a client could send unmetered.
	s.rule(crossChain, "-p tcp ! --syn", marked(packet.Forward), "-j RETURN")
	s.rule(crossChain, marked(packet.Forward), remember(packet.Forward))
	for _, fate := range []packet.Fate{packet.Forward, packet.Metered, packet.Closed, packet.Unreachable, packet.Prohibited} {
		s.rule(crossChain, marked(fate), "-j RETURN")
	}
	for _, name := range g.Interfaces {
		s.rule(crossChain, "-i", name, "-j DROP")
	}
	s.rule(crossChain, queue(inboundQueue))
	s.rule(postroutingChain, "-p tcp", marked(packet.Drop), "-j RETURN") // bulk, which none of the rest is about
	// A refused packet gets this far only if another owner accepted it before it was rejected.
	for _, fate := range []packet.Fate{packet.Closed, packet.Unreachable, packet.Prohibited} {
		s.rule(postroutingChain, marked(fate), "-j DROP")
	}
	g.silenceEarlyErrors(s)
	s.line("COMMIT")

	s.table("filter", inputChain, forwardChain, acceptChain, crossChain, fateChain)
	for _, name := range g.Interfaces {
		s.rule(inputChain, "-i", name, "-g", acceptChain)
		s.rule(forwardChain, "-i", name, "-g", crossChain)
		s.rule(forwardChain, "-o", name, "-g", crossChain)
	}
	for _, fate := range []packet.Fate{packet.Deliver, packet.Relay, packet.Accept} {
		s.rule(acceptChain, marked(fate), "-j ACCEPT")
	}
	s.rule(acceptChain, "-m set", alive, "-g", crossChain)
	s.rule(acceptChain, "-j DROP")
	s.rule(crossChain, connection(packet.Forward), "-j ACCEPT")
	s.rule(crossChain, meteredReply(), "-j ACCEPT")
	s.rule(crossChain, carried(), "-j ACCEPT")
	s.rule(crossChain, "-g", fateChain)
	s.rejections()
	s.rule(fateChain, "-j DROP")
	s.line("COMMIT")

	s.table("nat", postroutingChain)
	if g.Masquerade {
		for _, name := range g.Interfaces {
			s.rule(postroutingChain, "-o", name, "-j RETURN")
		}
		s.rule(postroutingChain, carried(), "-j MASQUERADE")
	}
	s.line("COMMIT")
	return s.ruleset()
}

// sort gives each packet from the segment a fate. The first of every flow gets
// its fate from the judge, who also sees whose hardware address it came from.
func (g Segment) sort(s *script) {
	s.rule(deliverChain, mark(packet.Deliver))
	s.rule(acceptChain, mark(packet.Accept))
	s.rule(revokedChain, mark(packet.Closed))
	// The sets are a second opinion: the judge has decided already. Pings may go to any pinned address.
	icmp := "icmp"
	if s.ipv6 {
		icmp = "ipv6-icmp"
	}
	s.rule(admitChain, "! -p", icmp, "-m set ! --match-set", g.set(allowedSet), "dst -j DROP")
	for _, fate := range []packet.Fate{packet.Forward, packet.Metered} {
		s.rule(admitChain, marked(fate), remember(fate))
	}

	s.rule(judgeChain, floodLimit, "-j DROP")
	s.rule(judgeChain, queue(egressQueue))

	// A source from beyond the segment takes no short cut: the kernel would answer it, and quote the packet.
	s.rule(sortChain, marked(packet.Drop), "-m rpfilter --invert -g", judgeChain)
	s.rule(sortChain, connection(packet.Forward), "-j RETURN")
	s.rule(sortChain, meteredReply(), "-j RETURN")
	s.rule(sortChain, connection(packet.Closed), "-g", revokedChain)
	s.rule(sortChain, "-p tcp ! --syn -m socket --transparent -g", deliverChain)
	s.rule(sortChain, carried(), "-g", admitChain)
	s.rule(sortChain, marked(packet.Accept), remember(packet.Accept))
	s.rule(sortChain, "-p tcp", marked(packet.Relay), divert(g.Address, g.RelayPort))
	s.rule(sortChain, "-p tcp --dport 53", marked(packet.Deliver), divert(g.Address, g.ResolverPort))
	s.rule(sortChain, "-p udp --dport 53", marked(packet.Deliver), divert(g.Address, 53))
	s.rule(sortChain, judged(), "-j RETURN")
	s.rule(sortChain, "-p tcp", connection(packet.Accept), "-g", acceptChain)
	// Answers to the gateway's own connections, and what a client needs to join the segment.
	s.rule(sortChain, "-m conntrack --ctstate ESTABLISHED,RELATED --ctdir REPLY -m addrtype --dst-type LOCAL -g", acceptChain)
	if s.ipv6 {
		s.rule(sortChain, "-d ff02::1:2 -p udp --dport 547 -g", acceptChain)
		for _, kind := range []string{"131", "132", "133", "135", "136", "143"} {
			s.rule(sortChain, "-d ff02::/16 -p ipv6-icmp --icmpv6-type", kind, "-g", acceptChain)
		}
		for _, kind := range []string{"135", "136"} {
			s.rule(sortChain, "-p ipv6-icmp --icmpv6-type", kind, "-m addrtype --dst-type LOCAL -g", acceptChain)
		}
	} else {
		s.rule(sortChain, "-p udp --dport 67 -m addrtype --dst-type LOCAL,BROADCAST -g", acceptChain)
	}
	s.rule(sortChain, connection(packet.Metered), meterLimit, "-j DROP")
	s.rule(sortChain, connection(packet.Metered), queue(meterQueue))
	s.rule(sortChain, "-g", judgeChain)
}

// silenceEarlyErrors keeps to the segment the ICMP errors that the kernel sends about
// packets which no rule has seen. They quote a client's bytes to any source that it forges.
func (g Segment) silenceEarlyErrors(s *script) {
	for _, name := range g.Interfaces {
		s.rule(postroutingChain, "-o", name, "-j RETURN")
	}
	kinds := []string{"-p icmp --icmp-type ttl-zero-during-reassembly"}
	if s.ipv6 {
		kinds = []string{"-p ipv6-icmp --icmpv6-type ttl-zero-during-reassembly", "-p ipv6-icmp --icmpv6-type parameter-problem"}
	}
	for _, kind := range kinds {
		s.rule(postroutingChain, kind, "-m addrtype --src-type LOCAL -j DROP")
	}
}
