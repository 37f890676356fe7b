package firewall

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"postern/internal/net/netns"
	"postern/internal/net/packet"
)

const (
	// routingTable makes every address local, for the packets that are the proxy's and the resolver's.
	routingTable    = 7680
	routingPriority = 76
)

func (g *Gateway) family() int {
	if g.Address.Is6() {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

// routing applies the two changes to the route and to each rule, and lets the given errors pass.
func (g *Gateway) routing(route func(*netlink.Route) error, rule func(*netlink.Rule) error, harmless ...error) error {
	errs := []error{route(&netlink.Route{
		Table: routingTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: netns.Loopback, Dst: netipx.PrefixIPNet(g.everything()),
	})}
	for _, fate := range []packet.Fate{packet.Deliver, packet.Relay} {
		r := netlink.NewRule()
		r.Family, r.Priority, r.Table, r.Mark, r.Mask = g.family(), routingPriority, routingTable, fate.Mark(), new(uint32(packet.MarkMask))
		errs = append(errs, rule(r))
	}
	for i, err := range errs {
		for _, fine := range harmless {
			if errors.Is(err, fine) {
				errs[i] = nil
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("cannot change routing table %d: %w", routingTable, err)
	}
	return nil
}

// Route adds what is missing of the routing that brings packets to the listeners.
func (g *Gateway) Route() error { return g.routing(netlink.RouteAdd, netlink.RuleAdd, unix.EEXIST) }

func (g *Gateway) unroute() error {
	return g.routing(netlink.RouteDel, netlink.RuleDel, unix.ENOENT, unix.ESRCH)
}
