package firewall

import (
	"errors"
	"fmt"
	"slices"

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

func (g Segment) family() int {
	if g.Address.Is6() {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

func (g *Gateway) localRoute() *netlink.Route {
	return &netlink.Route{Table: routingTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: netns.Loopback, Dst: netipx.PrefixIPNet(g.everything())}
}

// Route adds what is missing of the routing that brings packets to the listeners.
func (g *Gateway) Route() error {
	return routingError(unless(netlink.RouteAdd(g.localRoute()), unix.EEXIST), g.steer(g.Interfaces))
}

func (g *Gateway) unroute() error {
	return routingError(g.steer(nil), unless(netlink.RouteDel(g.localRoute()), unix.ENOENT, unix.ESRCH))
}

// steers reports whether another owner's rule could take a packet from postern's table.
func steers(r netlink.Rule) bool { return r.Table != routingTable && r.Table != unix.RT_TABLE_LOCAL }

// steer leaves one rule for each interface that leads to the table, and no other. They stay ahead of other
// owners', which wg-quick puts first. A rule with no interface would also apply when the kernel checks a source.
func (g *Gateway) steer(interfaces []string) error {
	present, err := netlink.RuleList(g.family())
	if unless(err, netlink.ErrDumpInterrupted) != nil {
		return err
	}
	priority := routingPriority
	for _, r := range present {
		if steers(r) {
			priority = max(1, min(priority, r.Priority-1))
		}
	}
	present = slices.DeleteFunc(present, func(r netlink.Rule) bool { return r.Table != routingTable })
	var errs []error
	mark, mask, missing := g.Marks.Of(packet.Deliver), g.Marks.Mask(), slices.Clone(interfaces)
	for _, r := range present {
		if i := slices.Index(missing, r.IifName); i >= 0 && r.Priority <= priority && r.Mark == mark && r.Mask != nil && *r.Mask == mask {
			missing = slices.Delete(missing, i, i+1)
		} else {
			errs = append(errs, unless(netlink.RuleDel(&r), unix.ENOENT))
		}
	}
	for _, name := range missing {
		r := netlink.NewRule()
		r.Family, r.Priority, r.Table, r.IifName, r.Mark, r.Mask = g.family(), priority, routingTable, name, mark, &mask
		errs = append(errs, unless(netlink.RuleAdd(r), unix.EEXIST))
	}
	return errors.Join(errs...)
}

// unless lets the harmless errors pass.
func unless(err error, harmless ...error) error {
	if slices.ContainsFunc(harmless, func(fine error) bool { return errors.Is(err, fine) }) {
		return nil
	}
	return err
}

func routingError(errs ...error) error {
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("cannot change routing table %d: %w", routingTable, err)
	}
	return nil
}
