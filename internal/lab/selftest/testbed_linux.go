package selftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/inspect"
	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
)

const segmentInterface = "lab0"

// testbed is one trial's own lab. Its host is as trusting as a router can be, so
// that what is stopped is stopped by postern.
type testbed struct {
	*testlab.Lab
	// client is set if there is a segment behind the host.
	client *netns.Thread
	// folder holds work, in which the probe starts.
	folder, work string
	received     recorder
}

// newTestbed needs no cleaning up after: all of it ends with the sealed process.
func newTestbed(m mode, authority *inspect.Authority) (s *testbed, err error) {
	s = new(testbed)
	if s.folder, err = os.MkdirTemp(workDir, "trial"); err != nil {
		return nil, err
	}
	s.work = s.folder + "/work"
	if s.Lab, err = testlab.New(); err != nil {
		return nil, err
	}
	err = errors.Join(os.Mkdir(s.work, 0o700), s.addRepository(), s.World.Do(routeWorld))
	if err == nil && m == served {
		err = s.addSegment()
	}
	if err != nil {
		return nil, err
	}
	return s, s.startServers(authority)
}

// routeWorld gives the world some more addresses, and the way back to the segment.
func routeWorld() (err error) {
	for _, prefix := range testlab.Prefixes("169.254.7.0/24", "64:ff9b::/96") {
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{LinkIndex: netns.Loopback, Dst: netipx.PrefixIPNet(prefix), Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}))
	}
	hosts := []string{hostOf(hostService), "2001:db8::2"}
	for i, prefix := range testlab.Prefixes(router4+"/24", router6+"/64") {
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Dst: netipx.PrefixIPNet(prefix.Masked()), Gw: net.ParseIP(hosts[i])}))
	}
	return err
}

func (s *testbed) addSegment() (err error) {
	if s.client, err = netns.New(); err != nil {
		return err
	}
	router := netns.End{Name: segmentInterface, MAC: net.HardwareAddr{2, 0x77, 0, 0, 0, 1}, Addresses: testlab.Prefixes(router4+"/24", router6+"/64")}
	client := netns.End{Name: "eth0", MAC: net.HardwareAddr{2, 0x77, 0, 0, 0, 2}, Addresses: testlab.Prefixes(client4+"/24", client6+"/64"), Route: true}
	settings := []string{"ipv4/ip_forward=1", fmt.Sprint("ipv4/ipfrag_time=", reassemblySeconds)}
	for _, link := range []string{"all", segmentInterface} {
		settings = append(settings, "ipv4/conf/"+link+"/rp_filter=0", "ipv4/conf/"+link+"/accept_source_route=1")
	}
	if netns.HasIPv6() {
		settings = append(settings, "ipv6/conf/all/forwarding=1", fmt.Sprint("ipv6/ip6frag_time=", reassemblySeconds))
	}
	return s.Host.Do(func() error {
		if err := netns.Connect(router, s.client, client); err != nil {
			return err
		}
		marking := fmt.Sprintf("*raw\n-A PREROUTING -p udp --dport %d -j MARK --set-xmark 0x06120000/0xffff0000\nCOMMIT\n", markedPort)
		return errors.Join(netns.Set(settings...), firewall.Ruleset{Text: marking}.Load(context.Background()))
	})
}

// shortenReassembly shortens the wait for IPv6 fragments once more, for a host whose rules have taken that over.
func (s *testbed) shortenReassembly() error {
	if !netns.HasIPv6() {
		return nil
	}
	return s.Host.Do(func() error { return netns.Set(fmt.Sprint("netfilter/nf_conntrack_frag6_timeout=", reassemblySeconds)) })
}
