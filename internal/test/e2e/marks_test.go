package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

// bothFamilies turns arguments of iptables into a script.
func bothFamilies(arguments string) string {
	return "iptables " + arguments + " && ip6tables " + arguments
}

// nftHook replaces another owner's native table with one chain.
func nftHook(hook string, priority int, rule string) string {
	return fmt.Sprintf("nft -f - <<<'table inet other {}\ndelete table inet other\ntable inet other { chain c { type filter hook %s priority %d; %s; }; }'", hook, priority, rule)
}

const marksPolicy = `
	allow "lab" { cidrs = ["10.10.11.0/24", "2001:db8:1:11::/64"] }
	deny "one" { cidrs = ["10.10.11.66", "2001:db8:1:11::66"] }
	allow "web" { domains = ["a.test"] }
`

// allowedFlowsWork tries lookups, and relayed and forwarded flows, in both families.
func (m *machine) allowedFlowsWork() {
	m.lab.t.Helper()
	m.sh(`dig +short @10.77.0.1 a.test; dig +short +tcp @fd77::ffff a.test; dig +short @2001:db8:1::53 a.test
		curl -sS -m 20 -4 a.test 10.10.11.5; curl -sS -m 20 -6 a.test '[2001:db8:1:11::5]'`).
		prints("203.0.113.1\n203.0.113.1\n203.0.113.1\nhello a.test/\nhello 10.10.11.5/\nhello a.test/\nhello [2001:db8:1:11::5]/\n")
}

// refusedPackets sends a ping, a datagram, a SYN and a segment that conntrack finds invalid to each address.
const refusedPackets = `python3 -c 'import sys
from socket import *
for to in sys.argv[1:]:
    six = ":" in to
    family = AF_INET6 if six else AF_INET
    socket(family, SOCK_RAW, 58 if six else 1).sendto(bytes([128 if six else 8, 0, 0xf7, 0xff, 0, 0, 0, 0]), (to, 0))
    socket(family, SOCK_DGRAM).sendto(b"x", (to, 9))
    s = socket(family); s.setblocking(False); s.connect_ex((to, 9))
    socket(family, SOCK_RAW, 6).sendto(bytes([9, 9, 0, 9] + [0] * 8 + [0x50, 0x29] + [0] * 6), (to, 0))
' `

func TestNoForeignMarkAdmitsAnything(t *testing.T) {
	for name, owner := range map[string]struct {
		rule func(mark string) string
		// early says that it comes before postern's chain, and so must not disturb what is allowed either.
		early bool
	}{
		"raw": {func(mark string) string {
			return bothFamilies("-t raw -F") + " && " + bothFamilies("-t raw -A PREROUTING -i lab0 -j MARK --set-xmark "+mark+"/0xffff0000")
		}, true},
		"just before mangle": {func(mark string) string { return nftHook("prerouting", -151, "meta mark set "+mark) }, true},
		"connections, before": {func(mark string) string {
			return nftHook("prerouting", -151, "ct state new ct mark set "+mark)
		}, true},
		"both, after": {func(mark string) string {
			return nftHook("prerouting", -149, "meta mark set "+mark+" ct mark set "+mark)
		}, false},
		"both, in forwarding": {func(mark string) string { return nftHook("forward", -149, "meta mark set "+mark+" ct mark set "+mark) }, false},
		"both, on the way in": {func(mark string) string { return nftHook("input", -1, "meta mark set "+mark+" ct mark set "+mark) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSegment(t)
			s.ordinaryWorld()
			m := s.machine(1, 1)
			s.serve(marksPolicy)
			world := &inside{process: m.process, network: s.World.Socket}
			own, client := listenUDP(t, s.Host.Socket), listenUDP(t, m.thread.Socket)
			m.allowedFlowsWork()
			const targets = "10.10.0.9 10.10.11.66 2001:db8:1::9 2001:db8:1:11::66"
			for round, fate := range []int{6, 1, 2, 3, 7, 14} {
				s.bare(owner.rule(fmt.Sprintf("0x0%x120000", fate))).exits(0)
				m.sh(refusedPackets + targets + " 10.77.0.1 fd77::ffff").exits(0)
				for _, address := range []string{m.ipv4 + ":9", "[" + m.ipv6 + "]:9"} {
					conn, err := world.dial(unix.SOCK_DGRAM, address)
					check(t, err)
					fmt.Fprint(conn, "x")
				}
				for _, target := range strings.Fields(targets) {
					eventually(t, func() bool { return s.count("verdict=deny address="+target) >= 4*(round+1) }, func() string {
						return fmt.Sprintf("under mark %d, packets to %s left no record", fate, target)
					})
				}
				if owner.early {
					m.allowedFlowsWork()
				}
			}
			s.bare(nftHook("input", 0, "counter") + " && " + bothFamilies("-t raw -F")).exits(0)
			m.allowedFlowsWork()
			s.reached("10.10.11.5 2001:db8:1:11::5", targets)
			equal(t, "datagrams at the gateway's own port and in the segment", own.String()+client.String(), "")
			m.sh("echo control >/dev/udp/127.0.0.1/9").exits(0)
			eventually(t, func() bool { return client.String() == "control\n" }, client.String)
		})
	}
}

// listenUDP collects what comes to port 9, in either family.
func listenUDP(t testing.TB, in socket.Namespace) *output {
	seen := new(output)
	for _, address := range []string{"0.0.0.0:9", "[::]:9"} {
		conn, err := in.ListenUDP(netip.MustParseAddrPort(address), false)
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		go func(conn *net.UDPConn) {
			buffer := make([]byte, 1500)
			for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
				_, _ = seen.Write(buffer[:n])
			}
		}(conn)
	}
	return seen
}

func TestOtherOwnersMarksSurvive(t *testing.T) {
	for name, c := range map[string]struct {
		mark, ours string
		flags      []string
	}{
		"beside postern's bits": {"0x10", "0x0f000000", nil},
		"among them":            {"0x06120010", "0x0f000000", nil},
		"where they used to be": {"0x01230000", "0x0000000f", []string{"--mark-mask=0xf"}},
		"with them at the top":  {"0x0123abcd", "0xf0000000", []string{"--mark-mask=0xf0000000"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSegment(t)
			s.ordinaryWorld()
			m := s.machine(1, 1)
			// This owner drops whatever has lost its mark.
			s.bare(strings.NewReplacer("MARK", c.mark, "OURS", c.ours).Replace(`nft -f - <<<'table inet other {
				chain early { type filter hook prerouting priority -200; meta mark set MARK; }
				chain local { type filter hook input priority 10; meta mark | OURS != MARK | OURS drop; }
				chain through { type filter hook forward priority 10; meta mark != MARK drop; }
			}'`)).exits(0)
			s.serve(marksPolicy+`inbound "all" { from = ["0.0.0.0/0", "::/0"] }`, append(c.flags, "--masquerade")...)
			m.allowedFlowsWork()
			m.sh(`curl -s 10.10.0.9; echo -n $?; curl -s '[2001:db8:1::9]'; echo $?`).prints("77\n")
			arrived := listenUDP(t, m.thread.Socket)
			for _, address := range []string{m.ipv4 + ":9", "[" + m.ipv6 + "]:9"} {
				conn, err := (&inside{process: m.process, network: s.World.Socket}).dial(unix.SOCK_DGRAM, address)
				check(t, err)
				fmt.Fprint(conn, "x")
			}
			eventually(t, func() bool { return arrived.String() == "xx" }, arrived.String)
			s.echoes("10.10.11.5:7")
			live := m.tcp("10.10.11.5:7")
			s.ctl("kill " + m.ipv4).exits(0)
			wasReset(t, live)
			s.bare("postern serve --allow a.test --interface lab0 --mark-mask 0xff").exits(125, "four adjacent bits")
		})
	}
}
