package netns

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Loopback is the index of lo in every namespace.
const Loopback = 1

// End is one end of a veth pair.
type End struct {
	Name string
	MAC  net.HardwareAddr
	// Addresses has at most one of each family. Without IPv6 here, the interface has none at all.
	Addresses []netip.Prefix
	// Route sends everything else to the other end.
	Route bool
	// Local lists further addresses that the namespace takes for its own.
	Local []netip.Prefix
	// Burst, if set, is how many bytes of a TCP stream may cross as one packet, in place of 64 KiB.
	Burst int
}

// Connect makes a veth pair between the calling thread's namespace and another.
func Connect(near End, other *Thread, far End) error {
	err := netlink.LinkAdd(&netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: near.Name, HardwareAddr: near.MAC, TxQLen: -1},
		PeerName:  far.Name, PeerHardwareAddr: far.MAC, PeerNamespace: netlink.NsFd(other.Descriptor()), PeerTxQLen: -1,
	})
	if err != nil {
		return fmt.Errorf("make a veth pair: %w: the kernel needs the module veth", err)
	}
	if err := other.Do(func() error { return far.configure(near) }); err != nil {
		return fmt.Errorf("set up %s: %w", far.Name, err)
	}
	if err := near.configure(far); err != nil {
		return fmt.Errorf("set up %s: %w", near.Name, err)
	}
	// The kernel takes up to a second to show a link as running, unless it is asked.
	_, err = netlink.LinkByName(near.Name)
	return err
}

// configure leaves nothing to be discovered, so the link works the moment it is up.
func (e End) configure(peer End) error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	link, err := handle.LinkByName(e.Name)
	if err != nil {
		return err
	}
	if e.Burst > 0 { // a kernel before 5.19, or 6.3 for IPv4, is only slower
		_, _ = handle.LinkSetGSOMaxSize(link, e.Burst), handle.LinkSetGSOIPv4MaxSize(link, e.Burst)
	}
	index := link.Attrs().Index
	steps := []func() error{
		e.quieten,
		func() error {
			return handle.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: Loopback}})
		},
		func() error { return handle.LinkSetUp(link) },
	}
	for i, own := range e.Addresses {
		other := net.IP(peer.Addresses[i].Addr().AsSlice())
		steps = append(steps, func() error {
			return handle.AddrAdd(link, &netlink.Addr{IPNet: netipx.PrefixIPNet(own), Flags: unix.IFA_F_NODAD})
		}, func() error {
			return handle.NeighAdd(&netlink.Neigh{LinkIndex: index, IP: other, HardwareAddr: peer.MAC, State: netlink.NUD_PERMANENT})
		})
		if e.Route {
			steps = append(steps, func() error { return handle.RouteAdd(&netlink.Route{LinkIndex: index, Gw: other}) })
		}
	}
	for _, prefix := range e.Local {
		steps = append(steps, func() error {
			return handle.RouteAdd(&netlink.Route{LinkIndex: Loopback, Dst: netipx.PrefixIPNet(prefix), Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST})
		})
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// quieten stops the interface from making up addresses and looking for routers.
func (e End) quieten() error {
	if !HasIPv6() {
		return nil
	}
	conf := "ipv6/conf/" + e.Name
	for _, own := range e.Addresses {
		if own.Addr().Is6() {
			return Set(conf+"/addr_gen_mode=1", conf+"/accept_ra=0", conf+"/disable_ipv6=0", "ipv6/conf/lo/disable_ipv6=0")
		}
	}
	return Set(conf + "/disable_ipv6=1")
}

// HasIPv6 reports whether the kernel has IPv6 at all.
func HasIPv6() bool { return unix.Access("/proc/sys/net/ipv6", unix.F_OK) == nil }
