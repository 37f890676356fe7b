package firewall

import (
	"fmt"
	"net/netip"

	"postern/internal/net/packet"
)

const (
	preroutingChain    = "POSTERN-PREROUTING"
	forwardChain       = "POSTERN-FORWARD"
	inputChain         = "POSTERN-INPUT"
	postroutingChain   = "POSTERN-POSTROUTING"
	acceptChain        = "POSTERN-ACCEPT"
	admitChain         = "POSTERN-ADMIT"
	crossChain         = "POSTERN-CROSS"
	revokedChain       = "POSTERN-REVOKED"
	judgeChain         = "POSTERN-JUDGE"
	verdictChain       = "POSTERN-VERDICT"
	divertChain        = "POSTERN-DIVERT"
	unsealChain        = "POSTERN-UNSEAL"
	unsealInboundChain = "POSTERN-UNSEAL-IN"
	refuseChain        = "POSTERN-REFUSE"
	leaveChain         = "POSTERN-LEAVE"
	enterChain         = "POSTERN-ENTER"

	// aliveSet holds every address, for a few seconds at a time. Forwarding depends on it.
	aliveSet = "alive"
	// allowedSet holds the CIDRs of the allow rules, and nextSet those of a policy that is being loaded.
	allowedSet = "allowed"
	nextSet    = "next"
	// These hold other owners' marks while their packets bear a verdict.
	outboundMarksSet = "marks-out"
	inboundMarksSet  = "marks-in"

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
		{"nat", "PREROUTING", preroutingChain}, {"nat", "POSTROUTING", postroutingChain},
	}
}

func ownChains(table string) []string {
	switch table {
	case "mangle":
		return []string{
			preroutingChain, sortChain, judgeChain, verdictChain, unsealChain, admitChain, acceptChain, divertChain, deliverChain, revokedChain,
			refuseChain, forwardChain, crossChain, leaveChain, enterChain, unsealInboundChain, postroutingChain,
		}
	case "filter":
		return []string{inputChain, forwardChain, acceptChain, crossChain, fateChain}
	}
	return []string{preroutingChain, postroutingChain}
}

// Segment describes one address family of a gateway's rules.
type Segment struct {
	Interfaces []string
	Masquerade bool
	// Address is where the listeners are: the resolver's on UDP port 53 and on
	// TCP port ResolverPort, and the transparent one. No interface need have it.
	Address                 netip.Addr
	ResolverPort, RelayPort uint16
	Marks                   packet.Marks
	// bridges holds the hardware addresses of those interfaces that are bridges with a filter.
	bridges map[string][6]byte
}

func (g Segment) set(purpose string) string {
	if g.Address.Is6() {
		return "postern6-" + purpose
	}
	return "postern4-" + purpose
}

// refusals are the fates that the filter table answers.
func refusals() []packet.Fate {
	return []packet.Fate{packet.Closed, packet.Unreachable, packet.Prohibited}
}

// Ruleset gives a gateway's chains, without the jumps to them. Whatever must not
// pass is stopped in the mangle table, where no other owner's ACCEPT can undo that.
func (g Segment) Ruleset() Ruleset {
	s := &script{ipv6: g.Address.Is6(), marks: g.Marks}

	// Repair reads the counter of the first rule in the judge's, the admit and the postrouting chain.
	s.table("mangle", ownChains("mangle")...)
	g.sort(s)
	g.obey(s)
	g.cross(s)
	s.rule(postroutingChain, fmt.Sprintf("-m conntrack --ctstate NEW -m connmark --mark %#x/%#x", s.marks.Of(packet.Forward), s.marks.CarriedMask()))
	// A refused packet gets this far only if another owner accepted it before it was rejected.
	s.rule(postroutingChain, "-p tcp", s.marked(packet.Drop), "-j RETURN") // bulk, which none of the rest is about
	for _, fate := range refusals() {
		s.rule(postroutingChain, s.marked(fate), labelled(refused), "-j DROP")
	}
	g.silenceEarlyErrors(s)
	s.line("COMMIT")

	s.table("filter", ownChains("filter")...)
	g.filter(s)
	s.line("COMMIT")

	s.table("nat", ownChains("nat")...)
	g.translate(s)
	if g.Masquerade {
		for _, name := range g.Interfaces {
			s.rule(postroutingChain, "-o", name, "-j RETURN")
		}
		s.rule(postroutingChain, labelled(packet.Forward), "-j MASQUERADE")
		s.rule(postroutingChain, labelled(packet.Metered), "-j MASQUERADE")
	}
	s.line("COMMIT")
	return s.ruleset()
}

// unjudged matches answers to the gateway's own connections, and what a client needs to join the segment.
func (s *script) unjudged() []string {
	matches := []string{"-m conntrack --ctstate ESTABLISHED,RELATED --ctdir REPLY -m addrtype --dst-type LOCAL"}
	if !s.ipv6 {
		return append(matches, "-p udp --dport 67 -m addrtype --dst-type LOCAL,BROADCAST")
	}
	matches = append(matches, "-d ff02::1:2 -p udp --dport 547")
	for _, kind := range []string{"131", "132", "133", "135", "136", "143"} {
		matches = append(matches, "-d ff02::/16 -p ipv6-icmp --icmpv6-type "+kind)
	}
	for _, kind := range []string{"135", "136"} {
		matches = append(matches, "-p ipv6-icmp --icmpv6-type "+kind+" -m addrtype --dst-type LOCAL")
	}
	return matches
}

// sort gives each packet from the segment a fate. The first of every flow gets
// its fate from the judge, who also sees whose hardware address it came from.
func (g Segment) sort(s *script) {
	// What is for another port of a bridge is not judged. If the kernel takes it up after all, it has no label.
	g.eachBridge(func(in string, mac [6]byte) { s.rule(preroutingChain, in, forAnother(mac), "-j RETURN") })
	for _, name := range g.Interfaces {
		s.rule(preroutingChain, "-i", name, "-g", sortChain)
	}
	s.rule(sortChain, s.sealed(), "-g", verdictChain)
	// A source from beyond the segment takes no short cut: the kernel would answer it, and quote the packet.
	s.rule(sortChain, "-m rpfilter --invert -g", judgeChain)
	s.rule(sortChain, s.marked(packet.Deliver), s.mark(packet.Drop)) // another owner's, which would steer the packet
	s.rule(sortChain, s.admitted(packet.Forward), "-j RETURN")
	s.rule(sortChain, s.admitted(packet.Metered), "-m conntrack --ctdir REPLY -j RETURN")
	s.rule(sortChain, labelled(packet.Closed), "-g", revokedChain)
	s.rule(sortChain, "-p tcp ! --syn -m socket --transparent -g", deliverChain)
	g.eachBridge(func(in string, _ [6]byte) {
		s.rule(sortChain, in, "-p tcp ! --syn", labelled(packet.Deliver), "-g", deliverChain)
	})
	// An ICMP error about a relayed flow is for the socket that sent the packet, and goes no further.
	s.rule(sortChain, s.icmp(), "-m socket --transparent -g", deliverChain)
	s.rule(sortChain, s.icmp(), "-m conntrack --ctstate RELATED", labelled(packet.Deliver), "-g", deliverChain)
	s.rule(sortChain, "-p tcp", labelled(packet.Accept), "-j RETURN")
	for _, match := range s.unjudged() {
		s.rule(sortChain, match, "-j RETURN")
	}
	s.rule(sortChain, labelled(packet.Metered), meterLimit, "-j DROP")
	s.rule(sortChain, labelled(packet.Metered), queue(meterQueue))
	s.rule(sortChain, "-g", judgeChain)

	s.rule(judgeChain, floodLimit, "-j DROP")
	s.rule(judgeChain, queue(egressQueue))
}

// obey carries out the verdict on a packet from the segment.
func (g Segment) obey(s *script) {
	s.unseal(unsealChain, g.set(outboundMarksSet))
	s.rule(verdictChain, s.carried(), "-g", admitChain)
	s.rule(verdictChain, s.marked(packet.Accept), "-g", acceptChain)
	s.rule(verdictChain, "-j", unsealChain)
	s.rule(verdictChain, s.marked(packet.Deliver), "-g", divertChain)
	s.rule(verdictChain, s.marked(packet.Relay), "-g", divertChain)
	s.rule(verdictChain, "-g", refuseChain)

	// The sets are a second opinion: the judge has decided already. Pings may go to any pinned address.
	s.rule(admitChain, "!", s.icmp(), "-m set ! --match-set", g.set(allowedSet), "dst -j DROP")
	for _, fate := range []packet.Fate{packet.Forward, packet.Metered} {
		s.rule(admitChain, s.marked(fate), label(fate), s.remember(fate))
	}
	s.rule(admitChain, s.mark(packet.Drop))
	s.rule(admitChain, "-j", unsealChain)
	s.rule(admitChain, untracked, s.mark(packet.Forward))

	s.rule(acceptChain, label(packet.Accept))
	s.rule(acceptChain, s.mark(packet.Drop))
	s.rule(acceptChain, "-g", unsealChain)

	for _, chain := range []string{divertChain, deliverChain} {
		s.rule(chain, label(packet.Deliver), s.remember(packet.Deliver))
		s.rule(chain, s.mark(packet.Deliver))
	}
	g.eachBridge(func(in string, _ [6]byte) { s.rule(divertChain, in, "-j ACCEPT") })
	s.rule(divertChain, "-p udp --dport 53", divert(g.Address, 53))
	s.rule(divertChain, "-p tcp --dport 53", divert(g.Address, g.ResolverPort))
	s.rule(divertChain, "-p tcp", divert(g.Address, g.RelayPort))
	s.rule(deliverChain, "-j ACCEPT")

	// Only the filter table can answer a packet. One that could pass for admitted on its way there gets no answer.
	s.rule(revokedChain, s.mark(packet.Closed))
	s.rule(revokedChain, "-g", refuseChain)
	s.rule(refuseChain, labelled(packet.Forward), "-j DROP")
	s.rule(refuseChain, labelled(packet.Metered), "-j DROP")
	s.rule(refuseChain, unlabelled(refused), "--set -j DROP")
	s.rule(refuseChain, fmt.Sprintf("-j CONNMARK --save-mark --nfmask %#x --ctmask %#[1]x", s.marks.Mask()))
}

// cross lets a packet that the kernel would forward go on only to be accepted as admitted, or rejected.
func (g Segment) cross(s *script) {
	g.leaveBridged(s)
	for _, name := range g.Interfaces {
		s.rule(forwardChain, "-i", name, "-g", crossChain)
		s.rule(forwardChain, "-o", name, "-g", crossChain)
	}
	s.rule(crossChain, "-m set ! --match-set", g.set(aliveSet), "src -j DROP")
	s.rule(crossChain, s.sealed(), "-g", enterChain)
	s.rule(crossChain, s.admitted(packet.Forward), "-j RETURN")
	s.rule(crossChain, s.admitted(packet.Metered), "-j RETURN")
	s.rule(crossChain, labelled(packet.Closed), "-g", revokedChain)
	for _, name := range g.Interfaces {
		s.rule(crossChain, "-i", name, "-g", leaveChain)
	}
	s.rule(crossChain, queue(inboundQueue))

	// Another owner may have changed either mark since the verdict.
	for _, fate := range []packet.Fate{packet.Forward, packet.Metered} {
		s.rule(leaveChain, labelled(fate), s.remember(fate))
		s.rule(leaveChain, labelled(fate), "-j RETURN")
	}
	s.rule(leaveChain, untracked, s.marked(packet.Forward), "-j RETURN")
	s.rule(leaveChain, unlabelled(refused), "-j DROP")
	for _, fate := range refusals() {
		s.rule(leaveChain, s.marked(fate), "-j RETURN")
	}
	s.rule(leaveChain, s.mark(packet.Prohibited))
	s.rule(leaveChain, "-p tcp", s.mark(packet.Closed))

	s.unseal(unsealInboundChain, g.set(inboundMarksSet))
	s.rule(enterChain, "-m mark ! --mark", s.bits(packet.Forward), "-j", unsealInboundChain)
	s.rule(enterChain, "-m mark ! --mark", s.bits(packet.Forward), "-g", refuseChain)
	// A stray answer from outside must not make a connection on which a client could send unmetered.
	s.rule(enterChain, "! -p tcp", label(packet.Forward), s.remember(packet.Forward))
	s.rule(enterChain, "-p tcp --syn", label(packet.Forward), s.remember(packet.Forward))
	s.rule(enterChain, s.mark(packet.Drop))
	s.rule(enterChain, "-j", unsealInboundChain)
	s.rule(enterChain, unlabelled(packet.Forward), s.mark(packet.Forward))
}

// filter accepts what has been admitted, whatever other owners' policy is, and answers what has been refused.
func (g Segment) filter(s *script) {
	g.leaveBridged(s)
	for _, name := range g.Interfaces {
		s.rule(inputChain, "-i", name, "-g", acceptChain)
		s.rule(forwardChain, "-i", name, "-g", crossChain)
		s.rule(forwardChain, "-o", name, "-g", crossChain)
	}
	s.rule(acceptChain, s.marked(packet.Deliver), "-m socket --transparent -j ACCEPT") // postern's own, which judge what they get
	for _, match := range append([]string{labelled(packet.Deliver), labelled(packet.Accept)}, s.unjudged()...) {
		s.rule(acceptChain, match, unlabelled(refused), "-j ACCEPT")
	}
	s.rule(acceptChain, "-m set ! --match-set", g.set(aliveSet), "src -j DROP")
	s.rule(acceptChain, "-m addrtype --dst-type LOCAL,ANYCAST -g", crossChain)
	s.rule(acceptChain, "-g", fateChain)

	s.rule(crossChain, labelled(packet.Forward), "-j ACCEPT")
	s.rule(crossChain, labelled(packet.Metered), "-j ACCEPT")
	s.rule(crossChain, s.marked(packet.Forward), unlabelled(refused), "-j ACCEPT")
	s.rule(crossChain, "-g", fateChain)
	s.rejections()
	s.rule(fateChain, "-j DROP")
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
