package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sync/errgroup"

	"postern/firewall"
	"postern/internal/netns"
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
	inner := netns.End{Name: "eth0", MAC: net.HardwareAddr{2, 0x70, 0x6f, 0x73, 0x74, 2}, Route: true}
	outer := netns.End{Name: Gates()[0].Interface, MAC: net.HardwareAddr{2, 0x70, 0x6f, 0x73, 0x74, 1}}
	// A refusal must be heard however many there are, so ICMP has no rate limit.
	settings := []string{"ipv4/icmp_ratemask=0"}
	var group errgroup.Group
	for i, ruleset := range n.Rulesets {
		g := Gates()[i]
		bits := g.Address.BitLen() - 2
		inner.Addresses = append(inner.Addresses, netip.PrefixFrom(g.Client, bits))
		outer.Addresses = append(outer.Addresses, netip.PrefixFrom(g.Address, bits))
		outer.Local = append(outer.Local, netip.PrefixFrom(g.Address, 0).Masked())
		if ruleset.IPv6 {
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
	group.Go(func() error { return netns.Connect(inner, gate, outer) })
	group.Go(func() error { return gate.Do(func() error { return netns.Set(settings...) }) })
	group.Go(func() error { return netns.Set(fmt.Sprintf("ipv4/ping_group_range=%d %[1]d", os.Getegid())) })
	return group.Wait()
}
