package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"sync/atomic"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/lang/outline"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/sandbox"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway/forward"
	"postern/rules"
)

const resolverPort = 15053

// gateways describes the rules of each address family that the kernel has.
func gateways(interfaces []string, masquerade bool, marks packet.Marks) (list []*firewall.Gateway, err error) {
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
			Address: gate.Address, ResolverPort: resolverPort, RelayPort: gate.RelayPort, Marks: marks,
		}})
	}
	return list, nil
}

// withoutSupervisor changes the rules of each family, unless a supervisor is using them.
func withoutSupervisor(interfaces []string, change func(*firewall.Gateway) error) error {
	families, err := gateways(interfaces, false, 0)
	if err != nil {
		return err
	}
	queue, err := firewall.OpenOutboundQueue(0)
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
	// opened is table, for those who may come before it.
	opened   atomic.Pointer[forward.Table]
	arrivals [2]arrivals
	// succeeds says that the rules were there before this supervisor.
	succeeds bool
}

// claim closes the segment. It comes first, and only one supervisor can do it.
func (g *segment) claim() (err error) {
	if g.families, err = gateways(g.config.Interfaces, g.config.Masquerade, g.config.Marks); err != nil {
		return err
	}
	for _, name := range g.config.Interfaces {
		if err := checkInterface(name); err != nil {
			return err
		}
	}
	for _, open := range []func(packet.Marks) (*firewall.Queue, error){firewall.OpenOutboundQueue, firewall.OpenInboundQueue} {
		queue, err := open(g.config.Marks)
		if err != nil {
			return err
		}
		g.queues = append(g.queues, queue)
	}
	return g.each(func(family *firewall.Gateway) error {
		g.succeeds = g.succeeds || family.Halt() == nil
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

// forwardable lists the CIDRs to which the kernel may forward. A client that is only watched may go anywhere.
func (g *segment) forwardable(policy *rules.Policy) []netip.Prefix {
	if g.config.Monitor || slices.ContainsFunc(policy.Clients(), func(c outline.Client) bool { return c.Monitor }) {
		return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	return policy.AllowedCIDRs()
}

// allow puts a policy's CIDRs in force, or none of them.
func (g *segment) allow(policy *rules.Policy) error {
	if err := g.each(func(family *firewall.Gateway) error { return family.Stage(g.forwardable(policy)) }); err != nil {
		return err
	}
	return g.each((*firewall.Gateway).Commit)
}

// open starts to judge, and only then lets the kernel forward.
func (g *segment) open() (err error) {
	if g.table, err = forward.Open(g.config.Marks, func(err error) { g.config.Logger.Error("cannot track flows", "error", err) }); err != nil {
		return err
	}
	g.opened.Store(g.table)
	for _, family := range g.families {
		at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(family.Address, port) }
		if err := g.path.Listen(socket.Here, supervisor.Listeners{ResolverUDP: at(53), ResolverTCP: at(family.ResolverPort), Relay: at(family.RelayPort)}); err != nil {
			return fmt.Errorf("%w: have any other resolver listen on its own addresses only", err)
		}
	}
	if err := g.allow(g.Session.Policy()); err != nil {
		return err
	}
	g.path.ServeQueue(g.queues[0], g.handleOutbound)
	g.path.ServeQueue(g.queues[1], g.handleInbound)
	return g.each(func(family *firewall.Gateway) error {
		if _, err := g.turnOn(family); err != nil {
			return err
		}
		return family.KeepAlive()
	})
}

// turnOn makes the settings that forwarding needs, and returns those that were off.
func (g *segment) turnOn(family *firewall.Gateway) (off []string, err error) {
	settings := []string{"netfilter/nf_conntrack_acct=1", "ipv4/ip_forward=1"}
	for _, name := range g.config.Interfaces {
		if netns.IsSet("ipv4/conf/" + name + "/forwarding=0") {
			settings = append(settings, "ipv4/conf/"+name+"/forwarding=1")
		}
	}
	if family.Address.Is6() {
		settings = []string{"ipv6/conf/all/forwarding=1"}
	}
	off = slices.DeleteFunc(settings, netns.IsSet)
	if err := netns.Set(off...); err != nil {
		return nil, fmt.Errorf("cannot turn forwarding on: %w", err)
	}
	return off, nil
}

// repair restores what someone has removed, and reports what is admitted but does not arrive.
func (g *segment) repair(ctx context.Context) error {
	return g.each(func(family *firewall.Gateway) error {
		policy := g.Session.Policy()
		found, err := family.Inspect(ctx, g.forwardable(policy))
		g.path.Overflow(audit.Flow, found.Flooded)
		off, unset := g.turnOn(family)
		err = errors.Join(err, unset)
		if found.Tampered || found.Emptied {
			g.adopting.Lock()
			found.Emptied = found.Emptied && policy == g.Session.Policy() // or else a reload changed the set
			err = errors.Join(err, g.allow(g.Session.Policy()))
			g.adopting.Unlock()
		}
		restored := found.Tampered || found.Emptied || len(off) > 0
		if restored {
			g.Session.Note(audit.Policy, "rules_restored", familyName(family))
			g.config.Logger.Warn("postern's rules were changed, and have been restored", "family", familyName(family), "settings", off)
		}
		if restored || found.Forwarded > 0 {
			g.arrivalsAt(family.Address).forwarded.arrived()
		}
		return errors.Join(err, g.losses(ctx, family))
	})
}
