package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/net/address"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/internal/supervisor/gateway/forward"
	"postern/rules"
)

const resolverPort = 15053

// gateways describes the rules of each address family that the kernel has.
func gateways(interfaces []string, masquerade bool) (list []*firewall.Gateway, err error) {
	for _, name := range interfaces {
		if !regexp.MustCompile(`^\w[\w.@-]{0,14}$`).MatchString(name) || name == "lo" {
			return nil, fmt.Errorf("--interface %q cannot be a segment's interface: ip link lists the names", name)
		}
	}
	for _, gate := range sandbox.Gates() {
		if gate.Address.Is6() && !netns.HasIPv6() {
			continue
		}
		if err := (firewall.Ruleset{IPv6: gate.Address.Is6()}).Installed(); err != nil {
			return nil, err
		}
		list = append(list, &firewall.Gateway{Segment: firewall.Segment{
			Interfaces: slices.Compact(slices.Sorted(slices.Values(interfaces))), Masquerade: masquerade,
			Address: gate.Address, ResolverPort: resolverPort, RelayPort: gate.RelayPort,
		}})
	}
	return list, nil
}

// withoutSupervisor changes the rules of each family, unless a supervisor is using them.
func withoutSupervisor(interfaces []string, change func(*firewall.Gateway) error) error {
	families, err := gateways(interfaces, false)
	if err != nil {
		return err
	}
	queue, err := firewall.OpenQueue(socket.Here)
	if err != nil {
		return err
	}
	defer queue.Close(context.Background())
	for _, g := range families {
		err = errors.Join(err, change(g))
	}
	return err
}

// CloseSegment installs a gateway's rules with nobody to open them.
func CloseSegment(interfaces []string) error {
	return withoutSupervisor(interfaces, func(g *firewall.Gateway) error {
		if err := g.Install(context.Background()); err != nil {
			return err
		}
		return g.Halt()
	})
}

// RemoveRules takes a gateway's rules away.
func RemoveRules() error { return withoutSupervisor(nil, (*firewall.Gateway).Remove) }

// segment is the part of serve that stands between interfaces and the rest.
type segment struct {
	*server
	families []*firewall.Gateway
	queues   []*firewall.Queue
	table    *forward.Table
}

// claim closes the segment. It comes first, and only one supervisor can do it.
func (g *segment) claim() (err error) {
	if g.families, err = gateways(g.Interfaces, g.Masquerade); err != nil {
		return err
	}
	for _, name := range g.Interfaces {
		if link, err := net.InterfaceByName(name); err != nil || len(link.HardwareAddr) != 6 {
			return fmt.Errorf("--interface %s is not an Ethernet interface of this machine: ip link lists them", name)
		}
	}
	for _, open := range []func(socket.Namespace) (*firewall.Queue, error){firewall.OpenQueue, firewall.OpenInboundQueue} {
		queue, err := open(socket.Here)
		if err != nil {
			return err
		}
		g.queues = append(g.queues, queue)
	}
	return g.each(func(family *firewall.Gateway) error {
		if err := family.Install(context.Background()); err != nil {
			return err
		}
		return errors.Join(family.Halt(), family.Route())
	})
}

func (g *segment) each(do func(*firewall.Gateway) error) (err error) {
	for _, family := range g.families {
		err = errors.Join(err, do(family))
	}
	return err
}

// allow puts a policy's CIDRs in force, or none of them.
func (g *segment) allow(policy *rules.Policy) error {
	if err := g.each(func(family *firewall.Gateway) error { return family.Stage(policy.AllowedCIDRs()) }); err != nil {
		return err
	}
	return g.each((*firewall.Gateway).Commit)
}

// open starts to judge, and only then lets the kernel forward.
func (g *segment) open() (err error) {
	settings := []string{"netfilter/nf_conntrack_acct=1"}
	for _, family := range g.families {
		at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(family.Address, port) }
		if err := g.path.listen(socket.Here, listeners{resolverUDP: at(53), resolverTCP: at(family.ResolverPort), relay: at(family.RelayPort)}); err != nil {
			return fmt.Errorf("%w: have any other resolver listen on its own addresses only", err)
		}
		settings = append(settings, map[bool]string{false: "ipv4/ip_forward=1", true: "ipv6/conf/all/forwarding=1"}[family.Address.Is6()])
	}
	if err := g.allow(g.self.Policy()); err != nil {
		return err
	}
	if g.table, err = forward.Open(func(err error) { g.Log.Error("cannot track flows", "error", err) }); err != nil {
		return err
	}
	g.queues[0].Serve(g.judgeOutbound, overflow(g.self))
	g.queues[1].Serve(g.judgeInbound, overflow(g.self))
	if err := netns.Set(settings...); err != nil {
		return fmt.Errorf("cannot turn forwarding on: %w", err)
	}
	return g.each((*firewall.Gateway).KeepAlive)
}

// repair restores rules that someone has removed.
func (g *segment) repair(ctx context.Context) error {
	return g.each(func(family *firewall.Gateway) error {
		tampered, flooded, err := family.Repair(ctx)
		if flooded > 0 {
			overflow(g.self)(flooded)
		}
		if tampered {
			which := map[bool]string{false: "IPv4", true: "IPv6"}[family.Address.Is6()]
			g.self.Note(audit.Policy, "rules_restored", which)
			g.Log.Warn("postern's rules were changed, and have been restored", "family", which)
			g.adopting.Lock()
			defer g.adopting.Unlock()
			err = errors.Join(err, g.allow(g.self.Policy()))
		}
		return err
	})
}

func (g *segment) judgeOutbound(p packet.Packet, answer func(packet.Fate)) {
	if p.MAC == [6]byte{} {
		g.judgePiece(p, answer)
		return
	}
	mac, source, f := net.HardwareAddr(p.MAC[:]), p.Source.Addr(), session.FlowOf(p)
	plausible := g.near.contains(source) && !g.own.Contains(source) && g.self.Policy().MayUse(p.MAC, source)
	s, genuine, err := g.roster.identify(mac, source, plausible, func() bool { return g.near.owns(mac, source) })
	chatter := address.IsGroup(f.Address) || source.IsUnspecified()
	switch {
	case err != nil:
		g.self.Record(session.Event{Kind: audit.Flow, Flow: f}.Refused(session.ReasonLimit))
		if plausible {
			answer(packet.Refusal(p.Protocol))
		} else { // a refusal would quote the packet to its forged source
			answer(packet.Drop)
		}
		return
	case !genuine && chatter:
		s.Record(session.Event{Kind: audit.Flow, Flow: f}.Refused(rules.ReasonLinkLocal))
		answer(packet.Drop)
		return
	case !genuine:
		s.Record(s.Judge(f).Refused(session.ReasonSpoofed))
		answer(packet.Drop)
		return
	case p.Kind == packet.Opening && s.Killed() == nil && g.listensAt(p.Protocol, p.Destination):
		answer(packet.Accept)
		return
	}

	// The kernel carries what needs no name read. A ping states none, and so goes the same way.
	e := s.JudgePinned(f, session.StatesName(f))
	carried := p.Kind != packet.Malformed && (p.Kind != packet.Stray || p.Protocol == packet.TCP) && !chatter
	chained := p.Protocol == packet.TCP && s.Policy().ParentProxy(f.Address) != nil
	if _, standIn := s.Unmask(f); e.Verdict == rules.Allow && !standIn && carried && !chained && (s.PassesUnread(f) || p.Protocol == packet.ICMP && p.Kind == packet.Opening) {
		answer(g.table.Admit(s, e, p))
	} else {
		g.path.proxy.HandlePacket(s, p, answer)
	}
}

// judgePiece takes a packet that the kernel split off a larger one, as QUIC sends them. That
// loses the hardware address, so a piece can go on with a flow but cannot open one.
func (g *segment) judgePiece(p packet.Packet, answer func(packet.Fate)) {
	if !g.path.proxy.Continue(p, answer) {
		g.self.Record(session.Event{Kind: audit.Flow, Flow: session.FlowOf(p)}.Refused(session.ReasonStray))
		answer(packet.Drop)
	}
}

func (g *segment) judgeInbound(p packet.Packet, answer func(packet.Fate)) {
	e := g.self.JudgeInbound(session.FlowOf(p))
	switch stray := p.Kind == packet.Stray; {
	case stray && p.Protocol == packet.TCP && g.table.Answers(p):
		answer(packet.Forward)
	case stray || p.Kind == packet.Malformed: // it must not revive a flow that a client opened
		g.self.Record(e.Refused(session.ReasonStray))
		answer(packet.Drop)
	case e.Verdict == rules.Allow:
		answer(g.table.Admit(g.self, e, p))
	default:
		g.self.Record(e)
		answer(packet.Refusal(p.Protocol))
	}
}
