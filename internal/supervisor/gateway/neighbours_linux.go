package gateway

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"postern/internal/net/address"
	"postern/internal/net/socket"
)

const (
	// These bound how often a stream of forged packets makes the kernel list its tables.
	subnetsMaxAge    = time.Second
	neighboursMaxAge = 100 * time.Millisecond
)

// neighbourhood knows the segment's interfaces. It is safe for concurrent use.
type neighbourhood struct {
	interfaces []string

	mu                          sync.Mutex
	subnets                     []netip.Prefix
	neighbours                  map[netip.Addr]string
	subnetsRead, neighboursRead time.Time
}

func subnetsOf(addresses []net.Addr, err error) (subnets []netip.Prefix) {
	for _, a := range addresses {
		if prefix, notPrefix := netip.ParsePrefix(a.String()); err == nil && notPrefix == nil {
			subnets = append(subnets, prefix)
		}
	}
	return subnets
}

// contains reports whether an address lies in one of the segment's subnets.
func (n *neighbourhood) contains(a netip.Addr) bool {
	if n.interfaces == nil {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.subnetsRead) > subnetsMaxAge {
		n.readSubnets()
	}
	return slices.ContainsFunc(n.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(a) })
}

// readSubnets keeps the old ones through a shortage. With none, every client would
// pass for a forger, and a flow to a client would need no inbound block.
func (n *neighbourhood) readSubnets() {
	var subnets []netip.Prefix
	for _, name := range n.interfaces {
		var addresses []net.Addr
		link, err := net.InterfaceByName(name)
		if err == nil {
			addresses, err = link.Addrs()
		}
		if socket.IsShortage(err) {
			return
		}
		subnets = append(subnets, subnetsOf(addresses, err)...)
	}
	n.subnets, n.subnetsRead = subnets, time.Now()
}

// owns reports whether the kernel would send the address's packets to this
// hardware address. A new user of an address makes that so by asking for the
// gateway; one who only forges it does not.
func (n *neighbourhood) owns(mac net.HardwareAddr, a netip.Addr) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.neighboursRead) > neighboursMaxAge {
		n.neighbours, n.neighboursRead = map[netip.Addr]string{}, time.Now()
		entries, _ := netlink.NeighList(0, netlink.FAMILY_ALL) // without the list, nobody takes an address over
		for _, entry := range entries {
			if known, ok := netip.AddrFromSlice(entry.IP); ok {
				n.neighbours[address.Canonical(known)] = entry.HardwareAddr.String()
			}
		}
	}
	return n.neighbours[a] == mac.String()
}
