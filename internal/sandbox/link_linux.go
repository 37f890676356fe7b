package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
)

// Gates describes the link between the command and its gate: IPv4, then IPv6.
// 192.0.0.0/29 is set aside for links inside a host, so no lab uses it.
func Gates() [2]firewall.Gate {
	gate := func(own, client string) firewall.Gate {
		return firewall.Gate{Interface: "gate0", Address: netip.MustParseAddr(own), Client: netip.MustParseAddr(client), RelayPort: 15001, ProxyPort: 3128}
	}
	return [2]firewall.Gate{gate("192.0.0.1", "192.0.0.2"), gate("fd70:6f73:7465:726e::1", "fd70:6f73:7465:726e::2")}
}

// buildNetwork runs in init. Every address is local to the gate, which has no
// other link: a packet that got past the rules would still have nowhere to go.
func buildNetwork(gate *netns.Thread, n network) error {
	const burst = 256 << 10
	inner := netns.End{Name: "eth0", MAC: net.HardwareAddr{2, 0x70, 0x6f, 0x73, 0x74, 2}, Burst: burst, Route: true}
	outer := netns.End{Name: Gates()[0].Interface, MAC: net.HardwareAddr{2, 0x70, 0x6f, 0x73, 0x74, 1}, Burst: burst}
	// A refusal must be heard however many there are, so ICMP has no rate limit.
	settings := []string{"ipv4/icmp_ratemask=0", "ipv4/ip_forward=1", "ipv4/conf/all/send_redirects=0", "ipv4/conf/default/send_redirects=0"}
	var group errgroup.Group
	for i, ruleset := range n.Rulesets {
		g := Gates()[i]
		bits := g.Address.BitLen() - 2
		inner.Addresses = append(inner.Addresses, netip.PrefixFrom(g.Client, bits))
		outer.Addresses = append(outer.Addresses, netip.PrefixFrom(g.Address, bits))
		if ruleset.IPv6 {
			outer.Local = []netip.Prefix{netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
			settings = append(settings, "ipv6/icmp/ratemask=254")
		}
		group.Go(func() error {
			return gate.Fork(func() error {
				if err := ruleset.Load(context.Background()); err != nil || !n.Verify {
					return err
				}
				return ruleset.Verify()
			})
		})
	}
	group.Go(func() error {
		if err := gate.Do(func() error { return netns.Set(settings...) }); err != nil {
			return err
		}
		if err := netns.Connect(inner, gate, outer); err != nil || n.Rulesets == nil {
			return err
		}
		return gate.Do(routeIPv4)
	})
	group.Go(func() error { return netns.Set(fmt.Sprintf("ipv4/ping_group_range=%d %[1]d", os.Getegid())) })
	return group.Wait()
}

// routeIPv4 makes every address but the client's local, except for packets that
// get a router's answer: those take the forwarding path, to be rejected there.
// Rejected as local, they would be answered in the destination's name, which a
// scanner takes as a sign of life. IPv6 answers in the gate's name by itself.
func routeIPv4() error {
	const forwarding = 100
	rule := func(priority, table int, fate packet.Fate) *netlink.Rule {
		r := netlink.NewRule()
		r.Priority, r.Table, r.Mark = priority, table, fate.Mark()
		return r
	}
	client := Gates()[0].Client
	err := errors.Join(
		netlink.RouteAdd(&netlink.Route{Table: forwarding, Gw: client.AsSlice()}),
		netlink.RouteAdd(&netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_THROW, Dst: netipx.AddrIPNet(client)}),
		netlink.RouteAdd(&netlink.Route{
			Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: netns.Loopback,
			Dst: netipx.PrefixIPNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0)),
		}),
		netlink.RuleAdd(rule(1, forwarding, packet.Unreachable)),
		netlink.RuleAdd(rule(2, forwarding, packet.Prohibited)),
		netlink.RuleAdd(rule(3, unix.RT_TABLE_LOCAL, 0)),
		netlink.RuleDel(rule(0, unix.RT_TABLE_LOCAL, 0)))
	if err != nil {
		return fmt.Errorf("add the gate's routes: %w: the kernel needs CONFIG_IP_MULTIPLE_TABLES", err)
	}
	return nil
}
