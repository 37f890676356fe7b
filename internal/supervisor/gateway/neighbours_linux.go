package gateway

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/vishvananda/netlink"

	"postern/internal/net/address"
	"postern/internal/net/socket"
	"postern/internal/session"
)

const (
	// These bound how often a stream of forged packets makes the kernel list its tables.
	subnetsMaxAge    = time.Second
	neighboursMaxAge = 100 * time.Millisecond
	takeoverMaxAge   = 5 * time.Millisecond

	maxNeighbours = 1 << 16
)

// neighbourhood knows the segment's interfaces. It is safe for concurrent use.
type neighbourhood struct {
	interfaces []string
	// routed holds the CIDRs of clients behind a further router.
	routed []netip.Prefix

	mu sync.Mutex
	// subnets holds the gateway's addresses with their lengths, and links their interfaces' indexes.
	subnets []netip.Prefix
	links   []int
	// tunnelled and tunnels are the same for the interfaces that have no hardware addresses.
	tunnelled []netip.Prefix
	tunnels   []int
	hops      *simplelru.LRU[netip.Addr, hop]
	// neighbours holds the hardware address that the kernel last had for an address.
	neighbours                  *simplelru.LRU[netip.Addr, net.HardwareAddr]
	subnetsRead, neighboursRead time.Time
	lostUntil                   time.Time
}

func subnetsOf(addresses []net.Addr, err error) (subnets []netip.Prefix) {
	for _, a := range addresses {
		if prefix, notPrefix := netip.ParsePrefix(a.String()); err == nil && notPrefix == nil {
			subnets = append(subnets, prefix)
		}
	}
	return subnets
}

// contains reports whether an address lies in one of the segment's subnets, or is routed into it.
func (n *neighbourhood) contains(a netip.Addr) bool {
	if n.interfaces == nil {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readSubnets(subnetsMaxAge)
	return anyContains(n.subnets, a) || anyContains(n.tunnelled, a) || anyContains(n.routed, a)
}

// readSubnets keeps the old ones through a shortage. With none, every client would
// pass for a forger, and a flow to a client would need no inbound block.
func (n *neighbourhood) readSubnets(maxAge time.Duration) {
	if time.Since(n.subnetsRead) <= maxAge {
		return
	}
	var subnets, tunnelled []netip.Prefix
	var links, tunnels []int
	for _, name := range n.interfaces {
		var addresses []net.Addr
		link, err := net.InterfaceByName(name)
		if err == nil {
			addresses, err = link.Addrs()
		}
		if socket.IsShortage(err) {
			return
		}
		if err == nil && len(link.HardwareAddr) != 6 {
			tunnels = append(tunnels, link.Index)
			tunnelled = append(tunnelled, slices.DeleteFunc(subnetsOf(addresses, nil), func(own netip.Prefix) bool { return own.Addr().IsLinkLocalUnicast() })...)
			continue
		}
		for _, subnet := range subnetsOf(addresses, err) {
			subnets, links = append(subnets, subnet), append(links, link.Index)
		}
	}
	// A new address has come from another gateway, with clients that hold its answers.
	if !n.subnetsRead.IsZero() && slices.ContainsFunc(subnets, func(own netip.Prefix) bool { return !slices.Contains(n.subnets, own) }) {
		n.lostUntil = time.Now().Add(session.PinLifetime)
	}
	n.subnets, n.links, n.tunnelled, n.tunnels, n.subnetsRead = subnets, links, tunnelled, tunnels, time.Now()
}

func (n *neighbourhood) losePins(until time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if until.After(n.lostUntil) {
		n.lostUntil = until
	}
}

// pinsLostUntil is how long clients may hold answers that no session here knows of.
func (n *neighbourhood) pinsLostUntil() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readSubnets(takeoverMaxAge)
	return n.lostUntil
}

// owner is the hardware address to which the kernel would send an address's packets, or nil. A new
// user of an address becomes that by asking for the gateway; one who only forges it does not.
func (n *neighbourhood) owner(a netip.Addr, maxAge time.Duration) net.HardwareAddr {
	if n.interfaces == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.neighbours == nil {
		n.neighbours, _ = simplelru.NewLRU[netip.Addr, net.HardwareAddr](maxNeighbours, nil) // fails only for a size below 1
	}
	if time.Since(n.neighboursRead) > maxAge {
		n.neighboursRead = time.Now()
		entries, _ := netlink.NeighList(0, netlink.FAMILY_ALL) // without the list, nobody takes an address over
		for _, entry := range entries {
			if known, ok := netip.AddrFromSlice(entry.IP); ok && len(entry.HardwareAddr) == 6 && slices.Contains(n.links, entry.LinkIndex) {
				n.neighbours.Add(address.Canonical(known), entry.HardwareAddr)
			}
		}
	}
	mac, _ := n.neighbours.Get(a)
	return mac
}

// solicit has the kernel ask who has an address.
func (n *neighbourhood) solicit(a netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.IndexFunc(n.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(a) }); i >= 0 {
		_ = netlink.NeighSet(&netlink.Neigh{LinkIndex: n.links[i], IP: a.AsSlice(), Flags: netlink.NTF_USE}) // or else the flow is not admitted
	}
}
