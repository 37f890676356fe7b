package gateway

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/vishvananda/netlink"

	"postern/internal/net/address"
	"postern/internal/net/packet"
)

// routeMaxAge is how long a route that has moved is still believed.
const routeMaxAge = time.Second

// hop is where the kernel would send a routed client's packets.
type hop struct {
	link   int
	router netip.Addr
	read   time.Time
}

func anyContains(prefixes []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) })
}

// isRouted reports whether an address is a client's that comes with no hardware address of its own.
func (n *neighbourhood) isRouted(a netip.Addr) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readSubnets(subnetsMaxAge)
	return (anyContains(n.routed, a) || anyContains(n.tunnelled, a)) && !anyContains(n.subnets, a)
}

func (n *neighbourhood) isTunnel(link int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readSubnets(subnetsMaxAge)
	return slices.Contains(n.tunnels, link)
}

// cameTheRightWay reports whether a routed client's packet came from where its answer would go.
// So no other machine of the segment, and no other tunnel, can speak for that client.
func (n *neighbourhood) cameTheRightWay(p packet.Packet) bool {
	next := n.hopTo(p.Source.Addr())
	if next.link != p.Link || n.isTunnel(p.Link) {
		return next.link == p.Link
	}
	router := n.owner(next.router, neighboursMaxAge)
	if !slices.Equal(router, net.HardwareAddr(p.MAC[:])) { // it may be new, or have been replaced
		_ = netlink.NeighSet(&netlink.Neigh{LinkIndex: next.link, IP: next.router.AsSlice(), Flags: netlink.NTF_USE})
		return false
	}
	return true
}

func (n *neighbourhood) hopTo(a netip.Addr) hop {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hops == nil {
		n.hops, _ = simplelru.NewLRU[netip.Addr, hop](maxClients, nil) // fails only for a size below 1
	}
	next, known := n.hops.Get(a)
	if known && time.Since(next.read) < routeMaxAge {
		return next
	}
	next = hop{link: -1, router: a, read: time.Now()}
	if routes, err := netlink.RouteGet(a.AsSlice()); err == nil && len(routes) > 0 {
		next.link = routes[0].LinkIndex
		if router, ok := netip.AddrFromSlice(routes[0].Gw); ok {
			next.router = address.Canonical(router)
		}
	}
	n.hops.Add(a, next)
	return next
}
