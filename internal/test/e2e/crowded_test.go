package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/net/netns"
	"postern/internal/net/socket"
)

// otherOwners is what Docker, Calico, wg-quick and a native ruleset leave on a host. The VPN's tunnel is the uplink.
const otherOwners = `set -e
sysctl -qw net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1 net.ipv4.conf.all.src_valid_mark=1
for t in iptables ip6tables; do
  $t -P FORWARD DROP
  $t -t raw -A PREROUTING -i lab0 -j MARK --set-xmark 0x06120000/0xffff0000
done
ip -4 route add default via 192.0.2.1 table 51820
ip -6 route add default via 2001:db8::1 table 51820
for family in -4 -6; do
  ip $family rule add not fwmark 51820 table 51820
  ip $family rule add table main suppress_prefixlength 0
done
nft -f - <<'.'
table inet wg { chain premangle { type filter hook prerouting priority -150; meta l4proto udp meta mark set ct mark; }; }
table ip nat { chain POSTROUTING { type nat hook postrouting priority 100; ip saddr { 10.8.0.0/24, 10.9.0.0/24 } ct state new masquerade; }; }
table ip6 nat { chain POSTROUTING { type nat hook postrouting priority 100; ip6 saddr { fd08::/64, fd09::/64 } ct state new masquerade; }; }
.`

// The gateway's tests, on a bridge among other owners. newSegment knows from a test's name when those are to come.
func TestCrowdedHost(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		for name, test := range map[string]func(*testing.T){
			"settings": TestGatewayNeedsNoClientSettings, "scans": TestRawScansCrossTheGateway, "kill": TestKillQuarantinesOneClientUntilItIsReleased,
			"reload": TestReloadResetsExactlyWhatItRevokes, "crash": TestSegmentIsClosedAfterACrash, "inbound": TestInboundFlowsNeedABlock,
			"identity": TestAnAddressIsNotAnIdentity, "batches": TestDatagramsSentInOneBatchAreRelayed, "narrow": TestErrorsAboutAFlowBelongToIt,
			"ports": TestOneSourcePortReachesManyServers, "tidy": TestRulesStayStillAndCanBeRemoved,
		} {
			t.Run(when+"/"+name, test)
		}
	}
}

func (s *segment) crowded(when string) bool {
	return strings.HasPrefix(s.t.Name(), "TestCrowdedHost/"+when)
}

// moveIn brings the other owners to a running gateway, and waits until its routing is ahead of theirs again.
func (s *segment) moveIn() {
	s.movedIn = true
	s.bare(otherOwners).exits(0)
	poll(s.t, patience/900, patience/3, func() bool {
		return s.bare(`for family in -4 -6; do ip $family rule | sed -n 2p; done | grep -c 7680`).stdout.String() == "2\n"
	}, func() string { return s.bare("ip rule; ip -6 rule").String() })
}

func TestRulesStayStillAndCanBeRemoved(t *testing.T) {
	s := newSegment(t)
	s.ordinaryWorld()
	m := s.machine(1, 1)
	p := s.serve(marksPolicy, "--masquerade")
	// Each repair shows that a round of checks has passed.
	for round, damage := range []string{"ipset flush", "sysctl -w net.ipv4.ip_forward=0", "sysctl -w net.ipv4.conf.lab0.forwarding=0", "nft flush chain ip nat POSTERN-POSTROUTING"} {
		s.bare(damage).exits(0)
		eventually(t, func() bool { return strings.Count(p.stderr.String(), "restored\" family=IPv4") > round }, p.stderr.String)
		m.allowedFlowsWork()
		equal(t, "repairs", strings.Count(p.stderr.String(), "restored\" family=IPv4"), round+1)
	}
	s.bare("ipset del postern4-allowed 10.10.11.0/24; sysctl -w net.ipv6.conf.all.forwarding=0").exits(0)
	s.awaitRecord("reason=rules_restored detail=IPv6")
	poll(t, patience/900, patience/3, func() bool { return m.reaches("10.10.11.5") && m.reaches("[2001:db8:1:11::5]") }, p.stderr.String)
	s.bare("nft list chain ip nat POSTROUTING | grep -c 'jump POSTERN'").prints("1\n")
	s.ctl("status --json").exits(0)
	p.stop()
	s.bare("postern firewall remove && ! { nft list ruleset; ip rule; ip -6 rule; ipset list -n; } | grep -i -e postern -e 7680").exits(0)
}

func TestOneSourcePortReachesManyServers(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1", "a.test. A 203.0.113.2")
	s.echoes("203.0.113.1:7", "203.0.113.2:7")
	s.serve(gatewayPolicy)
	s.machine(1, 1).sh(`python3 -c '
import socket
socket.gethostbyname("a.test")
flows = []
for server in "203.0.113.1", "203.0.113.2":
    s = socket.socket(); s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1); s.bind(("", 4000)); s.connect((server, 7))
    s.send(b"\0"); print(s.recv(1)); flows.append(s)'`).prints(strings.Repeat("b'\\x00'\n", 2))
	s.audited("verdict=allow port=7 address=203.0.113.1", "verdict=allow port=7 address=203.0.113.2")
}

func TestNeighboursOnABridgeAreLeftAlone(t *testing.T) {
	s := newSegmentOn(t, true)
	s.ordinaryWorld()
	m, near := s.machine(1, 1), s.namespace()
	s.ip(s.Host, "link add near type veth peer name eth0 netns "+pathOf(near), "link set near master lab0 up")
	s.ip(near, "link set eth0 up", "addr add 10.77.2.2/16 dev eth0", "addr add fd77::2:2/64 dev eth0 nodad")
	s.bare("sysctl -w net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1").exits(0)
	s.serve(marksPolicy + "kill_switch { on_unexpected_egress = true }")
	m.sh("ping -c1 -W20 10.77.2.2 && ping -c1 -W20 fd77::2:2").exits(0)
	m.allowedFlowsWork()
	equal(t, "refusals", s.count("verdict=deny")+s.count("verdict=kill"), 0)

	// The kernel also routes a frame that is addressed to one of the bridge's ports.
	port := strings.Fields(s.bare("ip -br link show wire").stdout.String())[2]
	s.ip(m.thread, "neigh replace 10.77.0.1 lladdr "+port+" dev eth0")
	m.sh(refusedPackets + "10.10.0.9").exits(0)
	s.ip(m.thread, "neigh del 10.77.0.1 dev eth0")
	m.allowedFlowsWork()
	s.reached("10.10.11.5", "10.10.0.9")
}

func TestReadinessIsMeasured(t *testing.T) {
	for name, c := range map[string]struct{ hook, exempt, attempt, symptom string }{
		"lookups":   {"input", "meta l4proto ipv6-icmp", "dig +tries=1 +time=1 @fd77::ffff a.test", "in IPv6, admitted lookups do not reach the resolver"},
		"relayed":   {"input", "udp dport 53", "curl -4 -m 3 a.test", "in IPv4, admitted connections do not reach the proxy"},
		"forwarded": {"forward", "ct state established", "curl -m 1 10.10.11.5", "in IPv4, admitted flows are not forwarded"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSegment(t)
			s.ordinaryWorld()
			m := s.machine(1, 1)
			s.bare("postern doctor --interface lab0").exits(0)
			s.bare(fmt.Sprintf(`nft -f - <<<'table inet wall { chain c { type filter hook %s priority 5; policy drop; iifname { uplink, lo } accept; %s accept; }; }'`, c.hook, c.exempt)).exits(0)
			const cause = "the nftables chain inet wall c drops what it does not list"
			s.bare("postern doctor --interface lab0").exits(1, "CLASH    "+cause)
			p := s.serve(marksPolicy, "--metrics=127.0.0.1:9090")
			var answer string
			ready := func() bool {
				answer = s.bare("curl -s -w ' %{http_code}' 127.0.0.1:9090/readyz").stdout.String()
				return strings.HasSuffix(answer, " 200")
			}
			eventually(t, func() bool { m.sh(c.attempt); return !ready() }, p.stderr.String)
			contains(t, answer, c.symptom, cause, " 503")

			_, fix, _ := strings.Cut(strings.TrimSuffix(answer, " 503"), ": run ")
			s.bare(fix).exits(0)
			m.allowedFlowsWork()
			poll(t, patience/900, patience/3, ready, func() string { return answer })
			p.stop()
			s.bare("postern doctor --interface lab0").exits(0)
		})
	}
}

func TestDoctorSurveysTheHost(t *testing.T) {
	s := newSegmentOn(t, true)
	s.bare(otherOwners).exits(0)
	before := s.bare("nft -s list ruleset; ip rule; ipset list -n").stdout.String()
	s.bare("postern doctor --interface lab0").exits(1, "raw PREROUTING writes postern's bits", "serve with --mark-mask 0x000000f0")
	s.bare("postern doctor --interface lab0 --mark-mask 0x000000f0").exits(0, "lab0 is a bridge", "src_valid_mark", "native rule", "ok       a gateway's rules load")
	s.bare("postern doctor --interface wire").exits(1, "is a port of lab0")
	s.bare("postern serve --allow a.test --interface wire").exits(125, "is a port of lab0")
	equal(t, "the host's rules", s.bare("nft -s list ruleset; ip rule; ipset list -n").stdout.String(), before)
}

func TestQuarantineCoversEveryAddress(t *testing.T) {
	s := newSegment(t)
	s.ordinaryWorld()
	m, other, silent := s.machine(1, 1), s.machine(2, 2), s.machine(3, 3)
	s.ip(m.thread, "addr add fd77::a/64 dev eth0 nodad", "addr add fd77::b/64 dev eth0 nodad", "addr add fd77::c/64 dev eth0 nodad")
	accepted := new(output)
	for _, on := range []*machine{m, other} {
		listener, err := socket.Namespace(on.thread.Socket).ListenTCP(netip.MustParseAddrPort("[::]:22"), false)
		check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				fmt.Fprint(accepted, conn.LocalAddr(), " ")
				go func() { _, _ = io.Copy(conn, conn) }()
			}
		}()
	}
	s.serve(marksPolicy + `
		inbound "ssh" { from = ["2001:db8::/32"] }
		client "desktop" {
		  mac       = "` + m.mac + `"
		  addresses = ["fd77::1"]
		}
		client "silent" { mac = "` + silent.mac + `" }`)
	m.sh(`curl -sS --interface fd77::a '[2001:db8:1:11::5]'`).exits(0)
	world := &inside{process: m.process, network: s.World.Socket}
	flows := []net.Conn{world.tcp("[fd77::1]:22"), world.tcp("[fd77::a]:22"), world.tcp("[fd77::b]:22")}
	alive(t, flows...)
	m.sh(`for n in {100..133}; do ip addr add fd77::$n/64 dev eth0 nodad; curl -sS --interface fd77::$n '[2001:db8:1:11::5]' || exit; done`).exits(0)
	s.ctl("kill desktop").exits(0)
	wasReset(t, flows...)
	for _, address := range []string{"[fd77::1]:22", "[fd77::a]:22", "[fd77::b]:22", "[fd77::c]:22"} {
		if _, err := world.dial(unix.SOCK_STREAM, address); err == nil {
			t.Errorf("%s can be reached", address)
		}
	}
	alive(t, world.tcp("[fd77::2]:22"))
	equal(t, "connections", accepted.String(), "[fd77::1]:22 [fd77::a]:22 [fd77::b]:22 [fd77::2]:22 ")

	s.ctl("kill silent").exits(0)
	equal(t, "a client that was killed before it spoke", silent.reaches("10.10.11.33"), false)
	s.reached("2001:db8:1:11::5", "10.10.11.33")
}

const narrowPolicy = `
	allow "web" {
	  domains   = ["a.test"]
	  ports     = [7, 9]
	  protocols = ["tcp", "udp"]
	}
	allow "metered" {
	  cidrs     = ["10.10.11.5", "2001:db8:1:11::5"]
	  ports     = [7, 9]
	  protocols = ["tcp", "udp"]
	  limits { bytes_out = 20000 }
	}
	kill_switch { on_unexpected_egress = true }`

// sendErrors has a machine report, with 1,000 bytes of its own, that a datagram from each address and port timed out in reassembly.
const sendErrors = `python3 -c 'import struct, sys
from socket import *
for to, port in zip(sys.argv[2::2], map(int, sys.argv[3::2])):
    six = ":" in to
    family = AF_INET6 if six else AF_INET
    flow = socket(family, SOCK_DGRAM); flow.connect((to, port)); flow.settimeout(20)
    if sys.argv[1] != "stray": flow.send(b"x"); flow.recv(1)
    ends = inet_pton(family, to) + inet_pton(family, flow.getsockname()[0])
    quoted = struct.pack("!IHBB", 6 << 28, 1016, 44, 64) + ends + struct.pack("!BBHI", 17, 0, 1, 9) if six else struct.pack("!BBHHHBBH", 0x45, 0, 1028, 9, 0x2000, 64, 17, 0) + ends
    body = quoted + struct.pack("!HHHH", port, flow.getsockname()[1], 3000, 0) + b"M" * 1000
    head = 0x0301 if six else 0x0b01
    total = head + sum(struct.unpack("!%dH" % (len(body) // 2), body))
    for _ in range(30 if sys.argv[1] == "many" else 1):
        socket(family, SOCK_RAW, 58 if six else 1).sendto(struct.pack("!HHI", head, 0xffff - total % 0xffff, 0) + body, (to, 0))
' `

func TestErrorsAboutAFlowBelongToIt(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:1::1")
	servers := []string{"203.0.113.1", "2001:db8:1::1", "10.10.11.5", "2001:db8:1:11::5"}
	for _, server := range servers {
		s.echoUDP(net.JoinHostPort(server, "7"))
		check(t, s.ServeTCP(net.JoinHostPort(server, "9"), func(conn *net.TCPConn) { _, _ = conn.Write(make([]byte, 200_000)) }))
	}
	// The container believes in 1500 bytes, so only the client's errors can tell a sender otherwise.
	m, container := s.machine(1, 1), s.namespace()
	s.ip(m.thread, "link add narrow type veth peer name eth0 netns "+pathOf(container), "link set narrow up", "addr add 172.17.0.1/24 dev narrow",
		"addr add fd17::1/64 dev narrow nodad", "route add 172.17.0.2 dev narrow mtu lock 1280", "route add fd17::2 dev narrow mtu lock 1280")
	s.ip(container, "link set eth0 up", "addr add 172.17.0.2/24 dev eth0", "addr add fd17::2/64 dev eth0 nodad", "route add default via 172.17.0.1", "route add default via fd17::1")
	check(t, m.thread.Do(func() error { return netns.Set("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1") }))
	m.sh(bothFamilies("-t nat -A POSTROUTING -o eth0 -j MASQUERADE")).exits(0)
	s.serve(narrowPolicy)
	m.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	m.resolves("a.test", dns.TypeAAAA, "NOERROR 2001:db8:1::1")
	for _, server := range servers {
		n, err := io.Copy(io.Discard, (&inside{process: m.process, network: container.Socket}).tcp(net.JoinHostPort(server, "9")))
		equal(t, "the download from "+server, fmt.Sprint(n, err), "200000 <nil>")
	}

	reports := func() (n int) {
		far := &machine{inside: m.inside, thread: s.World}
		_, err := fmt.Sscan(far.sh("nstat -asz IcmpInTimeExcds Icmp6InTimeExcds | awk '{n += $2} END {print n}'").stdout.String(), &n)
		check(t, err)
		return n
	}
	before := reports()
	m.sh(sendErrors + "one " + strings.Join(servers, " 7 ") + " 7").exits(0)
	m.sh(sendErrors + "stray 10.10.11.5 7").exits(0)
	s.awaitRecord("reason=stray_packet")
	equal(t, "errors that left, of which a relay lets none", reports()-before, 2)
	m.sh(sendErrors + "many 10.10.11.5 7").exits(0)
	s.awaitRecord("reason=limit_exceeded")
	if n := reports() - before; n < 5 || n > 20 {
		t.Errorf("%d errors of 1,000 bytes left under a budget of 20,000", n)
	}
	equal(t, "kills", s.count("verdict=kill"), 0)
}

func TestGatewaysOwnAddressesAndPackets(t *testing.T) {
	s := newSegment(t)
	s.ordinaryWorld()
	m := s.machine(1, 1)
	s.serve(`allow "all" { cidrs = ["0.0.0.0/0", "::/0"] }`, "--allow=a.test")
	own := listenUDP(t, s.Host.Socket)
	m.sh("echo anycast >/dev/udp/2001:db8::/9; echo anycast >/dev/udp/fd77::/9").exits(0)
	s.awaitRecord("reason=guarded_address address=2001:db8::")
	s.bare(`python3 -c 'from socket import *
s = socket(AF_INET6, SOCK_RAW, 58); s.setsockopt(IPPROTO_IPV6, IPV6_MULTICAST_HOPS, 255)
s.sendto(bytes([134] + [0] * 15), ("ff02::1", 0, 0, if_nametoindex("lab0")))'; echo control >/dev/udp/::1/9`).exits(0)
	m.allowedFlowsWork()
	equal(t, "datagrams at the gateway", own.String(), "control\n")
	equal(t, "stray packets", s.count("reason=stray_packet"), 0)
}
