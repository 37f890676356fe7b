package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
	"postern/internal/net/socket"
)

// relayedUDP has postern relay datagrams to a.test in both modes.
const relayedUDP = `
	allow "web" {
	  domains   = ["a.test", "*.a.test"]
	  ports     = [7, 9]
	  protocols = ["tcp", "udp"]
	}`

func (in *inside) udp(address string) net.Conn {
	in.lab.t.Helper()
	conn, err := in.dial(unix.SOCK_DGRAM, address)
	check(in.lab.t, err)
	return conn
}

// mirror answers each datagram with the address and port that it came from.
func mirror(conn *net.UDPConn) {
	buffer := make([]byte, 1<<16)
	for _, from, err := conn.ReadFrom(buffer); err == nil; _, from, err = conn.ReadFrom(buffer) {
		_, _ = conn.WriteTo([]byte(from.String()), from)
	}
}

// seenAs sends to a mirror until one answers.
func seenAs(t testing.TB, conn net.Conn, size int) (source string) {
	t.Helper()
	buffer := make([]byte, 2000)
	eventually(t, func() bool {
		_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
		_, _ = conn.Write(buffer[:size])
		n, _ := conn.Read(buffer)
		source = string(buffer[:n])
		return n > 0
	}, func() string { return fmt.Sprint("no answer from ", conn.RemoteAddr()) })
	return source
}

func (r *rig) bootWithMirrors() (flows []net.Conn) {
	r.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:1::1")
	r.flags = append(r.flags, r.policy(relayedUDP))
	r.boot()
	r.client(1).resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	r.client(1).resolves("a.test", dns.TypeAAAA, "NOERROR 2001:db8:1::1")
	for _, address := range []string{"203.0.113.1:7", "[2001:db8:1::1]:7"} {
		server, err := r.ListenUDP(address)
		check(r.t, err)
		go mirror(server)
		flows = append(flows, r.client(1).udp(address))
	}
	return flows
}

func TestLookupsFollowTheHostsResolvers(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		vpn, err := r.ServeDNS("10.10.0.53:53")
		check(t, err)
		vpn.Set("a.test. 3600 A 203.0.113.2", "new.a.test. A 203.0.113.3")
		r.Resolver.Set("a.test. 3600 A 203.0.113.1")
		check(t, exec.Command("cp", "-a", "/etc", r.base).Run())
		r.before = func() error { return unix.Mount(r.base+"/etc", "/etc", "", unix.MS_BIND, "") }
		r.flags = []string{r.policy(relayedUDP)}
		r.boot()
		in := r.client(1)
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")

		check(t, os.Rename(r.write(r.base+"/next", "nameserver 10.10.0.53\n"), r.base+"/etc/resolv.conf"))
		in.resolves("new.a.test", dns.TypeA, "NOERROR 203.0.113.3")
		eventually(t, func() bool { return in.lookup("a.test", dns.TypeA) == "NOERROR 203.0.113.2" }, func() string { return "the old server's answer stays" })
		r.asked("a.test")

		r.write(r.base+"/etc/resolv.conf", "nameserver "+testlab.ResolverAddress+"\n")
		eventually(t, func() bool { return in.lookup("a.test", dns.TypeA) == "NOERROR 203.0.113.1" }, func() string { return "the VPN's answer stays" })
	})
}

func TestUDPFlowFollowsTheHostsAddress(t *testing.T) {
	for name, change := range map[string][]string{
		"replaced": {"addr del 192.0.2.2/30 dev uplink", "addr del 2001:db8::2/126 dev uplink"},
		"rerouted": nil, // as when a VPN comes up: the old address stays, and leads nowhere
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(t *testing.T, r *rig) {
				flows, s := r.bootWithMirrors(), segment{lab: r.lab}
				contains(t, seenAs(t, flows[0], 1)+seenAs(t, flows[1], 1), "192.0.2.2:", "[2001:db8::2]:")
				s.ip(r.World, "addr add 192.0.2.5/30 dev world", "addr add 2001:db8::5/126 dev world nodad", "route add blackhole 192.0.2.2", "route add blackhole 2001:db8::2",
					"neigh add 2001:db8::6 lladdr 02:00:00:00:00:02 dev world")
				s.ip(r.Host, append(change, "addr add 192.0.2.6/30 dev uplink", "addr add 2001:db8::6/126 dev uplink nodad",
					"route replace 203.0.113.0/24 via 192.0.2.5 src 192.0.2.6", "route replace 2001:db8:1::/48 via 2001:db8::1 dev uplink onlink src 2001:db8::6")...)
				contains(t, seenAs(t, flows[0], 1)+seenAs(t, flows[1], 1), "192.0.2.6:", "[2001:db8::6]:")
			})
		})
	}
}

func TestUDPFlowKeepsItsPortThroughErrors(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		// The servers are behind a hop that is narrower than the uplink.
		s := segment{lab: r.lab}
		far := s.namespace()
		s.ip(r.World, "link add narrow mtu 1280 type veth peer name eth0 mtu 1280 netns "+pathOf(far), "link set narrow up",
			"addr add 198.18.0.1/24 dev narrow", "addr add 2001:db8:2::1/64 dev narrow nodad")
		s.ip(far, "link set eth0 up", "addr add 198.18.0.2/24 dev eth0", "addr add 2001:db8:2::2/64 dev eth0 nodad",
			"route add default via 198.18.0.1", "route add default via 2001:db8:2::1")
		check(t, r.World.Do(func() error { return netns.Set("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1") }))
		r.Resolver.Set("a.test. A 198.18.0.2", "a.test. AAAA 2001:db8:2::2")
		r.flags = []string{r.policy(strings.Replace(relayedUDP, "ports ", `resolves_to = ["198.18.0.2", "2001:db8:2::2"]`+"\nports", 1))}
		r.boot()
		in := r.client(1)
		in.resolves("a.test", dns.TypeA, "NOERROR 198.18.0.2")
		in.resolves("a.test", dns.TypeAAAA, "NOERROR 2001:db8:2::2")
		for _, address := range []string{"198.18.0.2:7", "[2001:db8:2::2]:7"} {
			listen := func() *net.UDPConn {
				server, err := socket.Namespace(far.Socket).ListenUDP(netip.MustParseAddrPort(address), false)
				check(t, err)
				t.Cleanup(func() { _ = server.Close() })
				go mirror(server)
				return server
			}
			server, flow := listen(), in.udp(address)
			first := seenAs(t, flow, 1)
			equal(t, "the source after a datagram that was too big", seenAs(t, flow, 1400), first)

			check(t, server.Close())
			eventually(t, func() bool {
				_ = flow.SetDeadline(time.Now().Add(200 * time.Millisecond))
				_, _ = flow.Write(nil)
				_, err := flow.Read(make([]byte, 100))
				return errors.Is(err, unix.ECONNREFUSED)
			}, func() string { return "the client is not told of the closed port" })
			listen()
			equal(t, "the source after the server's restart", seenAs(t, flow, 1), first)
		}
	})
}
