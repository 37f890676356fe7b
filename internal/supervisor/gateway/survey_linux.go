package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"postern/internal/net/host"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
)

// checkInterface reports an interface on which the rules would see nothing.
func checkInterface(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil || len(link.Attrs().HardwareAddr) != 6 && link.Attrs().EncapType != "none" {
		return fmt.Errorf("--interface %s is not an Ethernet interface of this machine, nor a tun or WireGuard one: ip link lists them", name)
	}
	if master, err := netlink.LinkByIndex(link.Attrs().MasterIndex); link.Attrs().MasterIndex != 0 && err == nil {
		return fmt.Errorf("--interface %s is a port of %s, which gets its packets: name that", name, master.Attrs().Name)
	}
	return nil
}

// Survey looks for what a gateway on these interfaces would have to share the machine with. It changes nothing.
func Survey(ctx context.Context, interfaces []string, marks packet.Marks) (found []host.Finding, err error) {
	families, err := gateways(interfaces, false, marks)
	if err != nil {
		return nil, err
	}
	for _, name := range interfaces {
		if err := checkInterface(name); err != nil {
			return nil, err
		}
		link, err := net.InterfaceByName(name)
		if err == nil && !slices.ContainsFunc(subnetsOf(link.Addrs()), func(own netip.Prefix) bool { return own.Addr().IsGlobalUnicast() }) {
			found = append(found, host.Finding{What: name + " has no address", Fix: "give it the one that its clients route through"})
		}
	}
	for _, family := range families {
		more, err := family.Survey(ctx)
		if err != nil {
			return nil, err
		}
		if conn, err := socket.Namespace(socket.Here).ListenUDP(netip.AddrPortFrom(family.Address, 53), true); err == nil {
			_ = conn.Close()
		} else {
			more = append(more, host.Finding{What: "port 53 is taken on every address", Fix: "unless that is postern, have it listen on its own addresses only"})
		}
		for _, f := range more {
			if !slices.Contains(found, f) {
				found = append(found, f)
			}
		}
	}
	return append(found, advertisedRoutes()...), nil
}

// advertisedRoutes finds the uplinks that would lose their IPv6 route once forwarding is on.
func advertisedRoutes() (found []host.Finding) {
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_V6, &netlink.Route{Protocol: unix.RTPROT_RA}, netlink.RT_FILTER_PROTOCOL) // without IPv6 there are none
	for _, route := range routes {
		if link, err := net.InterfaceByIndex(route.LinkIndex); err == nil && route.Gw != nil && netns.IsSet("ipv6/conf/"+link.Name+"/accept_ra=1") {
			found = append(found, host.Finding{
				What: link.Name + " gets its route from advertisements, which a router ignores", Fix: "run sysctl net/ipv6/conf/" + link.Name + "/accept_ra=2",
			})
		}
	}
	return found
}

// Rehearse installs a gateway's rules in a network namespace of their own, which shows whether the kernel has all that they need.
func Rehearse(ctx context.Context) error {
	families, err := gateways([]string{"trial0"}, true, 0)
	if err != nil {
		return err
	}
	apart, err := netns.New()
	if err != nil {
		return fmt.Errorf("%w: run this as root", err)
	}
	defer apart.Close()
	return apart.Do(func() (err error) {
		for _, family := range families {
			err = errors.Join(err, family.Install(ctx))
		}
		return err
	})
}
