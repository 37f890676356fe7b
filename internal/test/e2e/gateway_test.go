package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

const gatewayPolicy = `
	allow "lab" { cidrs = ["10.10.11.0/24", "2001:db8:1:11::/64"] }
	allow "web" {
	  domains   = ["a.test"]
	  ports     = [7, 80, 443]
	  protocols = ["tcp", "udp", "icmp"]
	}
	kill "dc" { cidrs = ["10.10.0.10"] }
	kill_switch { on_outbound_dns = true }
`

func (s *segment) ordinaryWorld() {
	s.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:1::1")
	s.web("203.0.113.1:80", "203.0.113.1:443", "[2001:db8:1::1]:80", "10.10.11.5:80", "[2001:db8:1:11::5]:80", "10.10.0.9:80", "[2001:db8:1::9]:80")
}

func TestGatewayNeedsNoClientSettings(t *testing.T) {
	for _, flags := range [][]string{nil, {"--masquerade"}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			s := newSegment(t)
			s.ordinaryWorld()
			s.echoUDP("203.0.113.1:7")
			s.echoUDP("10.10.11.5:7")
			for _, address := range []string{"10.10.11.5:9", "[2001:db8:1:11::5]:9"} {
				check(t, s.ServeTCP(address, func(conn *net.TCPConn) {
					_, _ = io.Copy(io.Discard, conn)
					fmt.Fprint(conn, conn.RemoteAddr())
				}))
			}
			m := s.machine(1, 1)
			p := s.serve(gatewayPolicy, flags...)
			m.sh(`curl -sS --cacert ca.pem -4 a.test https://a.test 10.10.11.5; curl -sS -6 a.test '[2001:db8:1:11::5]'
				dig +short +tcp @10.77.0.1 a.test; dig +short @fd77::ffff a.test; dig +short +tcp @2001:db8:1::53 a.test
				for host in a.test 2001:db8:1::1 10.10.11.5 2001:db8:1:11::5; do ping -n -c1 -W5 $host >/dev/null; echo -n $?; done`).
				prints("hello a.test/\nhello a.test/\nhello 10.10.11.5/\nhello a.test/\nhello [2001:db8:1:11::5]/\n203.0.113.1\n203.0.113.1\n203.0.113.1\n0000")
			for _, address := range []string{"203.0.113.1:7", "10.10.11.5:7"} {
				conn, err := m.dial(unix.SOCK_DGRAM, address)
				check(t, err)
				alive(t, conn, conn)
			}
			source4, source6 := m.ipv4, m.ipv6
			if flags != nil {
				source4, source6 = "192.0.2.2", "2001:db8::2"
			}
			contains(t, m.say("10.10.11.5:9", strings.Repeat("x", 1_000_000)), source4+":")
			contains(t, m.say("[2001:db8:1:11::5]:9", "x"), "["+source6+"]:")
			s.awaitRecord("reason=closed forwarded=true address=10.10.11.5 port=9 session=" + m.mac + " source=" + m.ipv4)
			for _, r := range s.records() {
				if r.Reason == "closed" && r.Port == 9 && r.Address.Is4() && (r.BytesOut < 1_000_000 || r.BytesOut > 1_200_000 || r.BytesIn == 0) {
					t.Errorf("a megabyte was recorded as %d out and %d in", r.BytesOut, r.BytesIn)
				}
			}
			equal(t, "refusals so far", s.count("verdict=deny"), 0)

			own, err := socket.Namespace(s.Host.Socket).ListenTCP(netip.MustParseAddrPort("0.0.0.0:22"), false)
			check(t, err)
			defer own.Close()
			m.sh(`for at in 10.10.0.9 '[2001:db8:1::9]' 10.77.0.1:22 192.0.2.2:22 192.0.0.1:15001; do curl -s -m 20 $at; echo -n $?; done
				ping -n -c1 -W5 10.10.0.9 | grep -c filtered; curl -s -H 'Host: b.test' a.test`).exits(0, "777771\n", "refused by postern")
			s.reached("10.10.11.5 2001:db8:1:11::5", "10.10.0.9 2001:db8:1::9 2001:db8:1::53")
			p.stop()
		})
	}
}

func TestRawScansCrossTheGateway(t *testing.T) {
	s := newSegment(t)
	s.sink("10.10.11.5:22")
	m := s.machine(1, 1)
	s.serve(gatewayPolicy)
	m.sh(`for scan in -sS -sA -sX -sU; do nmap -n -Pn --max-retries 1 --max-rtt-timeout 500ms $scan -p22,23 -oG - 10.10.11.5 | grep -o '2./[a-z|]*' | xargs; done`).
		prints("22/open 23/closed\n22/unfiltered 23/unfiltered\n22/open|filtered 23/closed\n22/closed 23/closed\n")
	m.sh(`for scan in -sS -sA -sX -sU; do nmap -n -Pn --max-retries 0 --max-rtt-timeout 500ms $scan -p22 10.10.0.9; done`).exits(0)
	s.reached("10.10.11.5:23", "10.10.0.9")
	equal(t, "refused packets", s.count("verdict=deny address=10.10.0.9"), 4)
}

// crowd is twenty machines, each with a forwarded flow in each family and a relayed one.
func crowd(t *testing.T, flags ...string) (s *segment, p *process, machines []*machine, flows [][]net.Conn, ended chan error) {
	s = newSegment(t)
	s.ordinaryWorld()
	ended = s.echoes("10.10.11.5:7", "[2001:db8:1:11::5]:7", "203.0.113.1:7")
	for n := 1; n <= 20; n++ {
		machines = append(machines, s.machine(n, n))
	}
	p = s.serve(gatewayPolicy+`client "third" { mac = "02:77:00:00:00:03" }`, flags...)
	for _, m := range machines {
		if _, err := m.dial(unix.SOCK_STREAM, "203.0.113.1:7"); err == nil {
			t.Errorf("%s can use the pin of another client", m.ipv4)
		}
		m.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		flows = append(flows, []net.Conn{m.tcp("10.10.11.5:7"), m.tcp("[2001:db8:1:11::5]:7"), m.tcp("203.0.113.1:7")})
		alive(t, flows[len(flows)-1]...)
	}
	return s, p, machines, flows, ended
}

func TestKillQuarantinesOneClientUntilItIsReleased(t *testing.T) {
	s, p, machines, flows, ended := crowd(t, "--masquerade")
	third := machines[2]
	third.resolves("mfrggzdf.evil.test", dns.TypeA, "NXDOMAIN")
	wasReset(t, flows[2]...)
	serversWereReset(t, ended, 3)
	for i := range flows {
		if i != 2 {
			alive(t, flows[i]...)
		}
	}
	s.ctl("sessions").exits(0, "third  ", "quarantined", "kill_switch.on_outbound_dns")
	s.ip(third.thread, "addr add 10.77.9.9/16 dev eth0")
	quarantined := func() {
		t.Helper()
		third.resolves("a.test", dns.TypeA, "NXDOMAIN")
		third.sh(`for from in 10.77.1.3 10.77.9.9; do curl -s --interface $from 10.10.11.33; echo -n $?; done; curl -s '[2001:db8:1:11::33]'`).exits(7, "77")
		s.reached("", "10.10.11.33 2001:db8:1:11::33")
		equal(t, "a neighbour works", machines[3].reaches("10.10.11.5"), true)
	}
	quarantined()
	s.ctl("kill 10.77.1.5").exits(0)
	wasReset(t, flows[4]...)

	check(t, p.Process.Kill())
	p.wait()
	p = s.serve(gatewayPolicy + `client "third" { mac = "02:77:00:00:00:03" }`)
	quarantined()
	s.ctl("status --json").exits(0, `"quarantined":2`)
	s.ctl("release nobody").exits(1, "no session")
	s.ctl("release 10.77.1.4").exits(1, "not quarantined")
	s.ctl("release third").exits(0)
	equal(t, "the released client works", third.reaches("a.test"), true)
	third.sh(`curl -s 10.10.11.33 '[2001:db8:1:11::33]'`)
	s.reached("10.10.11.33 2001:db8:1:11::33", "")
	p.stop()
	s.serve(gatewayPolicy)
	equal(t, "after a restart, the released and the other", fmt.Sprint(third.reaches("10.10.11.5"), machines[4].reaches("10.10.11.5")), "true false")
	s.asked("a.test")
	s.audited("session=third verdict=kill source=10.77.1.3", "session=third reason=session_killed source=10.77.9.9", "session=third reason=released")
}

func TestReloadResetsExactlyWhatItRevokes(t *testing.T) {
	s, p, machines, flows, ended := crowd(t)
	s.policy(gatewayPolicy + `allow "x" { cidrs = ["10.0.0.1/8"] }`)
	s.ctl("reload").exits(1, "the old policy stays", "policy.hcl:10:", "host bits")
	s.ctl("status").exits(0, "last reload")
	equal(t, "live flows", len(s.flows()), 60)
	equal(t, "under the old policy", machines[0].reaches("10.10.11.5"), true)

	s.policy(gatewayPolicy + `
		allow "new" { cidrs = ["10.10.0.9"] }
		deny "forwarded" {
		  cidrs   = ["10.10.11.5", "2001:db8:1:11::5"]
		  sources = ["10.77.1.1", "fd77::2"]
		}
		kill "relayed" {
		  domains = ["a.test"]
		  sources = ["10.77.1.3"]
		}`)
	check(t, p.Process.Signal(unix.SIGHUP))
	s.awaitRecord("kind=policy reason=reloaded")
	for i := range flows {
		for j, conn := range flows[i] {
			if i == j {
				wasReset(t, conn)
			} else {
				alive(t, conn)
			}
		}
	}
	serversWereReset(t, ended, 3)
	equal(t, "revoked flows", s.count("reason=revoked port=7"), 3)
	equal(t, "newly allowed, and newly refused", fmt.Sprint(machines[0].reaches("10.10.0.9"), machines[0].reaches("10.10.11.5")), "true false")
	s.ctl("status --json").exits(0, `"quarantined":0`)

	for _, f := range s.flows() {
		if f.Source.String() == "10.77.1.9" && f.Forwarded {
			s.ctl("kill " + f.ID).exits(0)
		}
	}
	wasReset(t, flows[8][0])
	alive(t, flows[8][1:]...)
}

func TestSegmentIsClosedAfterACrash(t *testing.T) {
	s, p, machines, flows, _ := crowd(t)
	seen := s.sink("10.10.11.6:9")
	stream := machines[0].tcp("10.10.11.6:9")
	fmt.Fprint(stream, "before")
	eventually(t, func() bool { return seen.String() == "before" }, seen.String)
	check(t, p.Process.Kill())
	p.wait()
	equal(t, "a new flow", machines[1].reaches("10.10.11.33"), false)
	time.Sleep(5 * time.Second) // the manual lets forwarded flows outlive their supervisor by 3 s
	fmt.Fprint(stream, " after")
	for i := range flows {
		for _, conn := range flows[i] {
			equal(t, "an old flow", works(conn, 10*time.Millisecond), false)
		}
	}

	// Nobody would audit the old flows, so the next supervisor resets them.
	s.serve(gatewayPolicy)
	wasReset(t, stream)
	equal(t, "bytes at the server", seen.String(), "before")
	equal(t, "after a restart", machines[1].reaches("10.10.11.5"), true)
	s.reached("10.10.11.5", "10.10.11.33")
}

func TestLifecycleAmongOtherOwners(t *testing.T) {
	const docker = `for t in iptables ip6tables; do $t -P FORWARD DROP; $t -N DOCKER-USER; $t -I FORWARD -j DOCKER-USER; $t -A DOCKER-USER -i docker0 -j DROP; done`
	const others = `{ iptables-save; ip6tables-save; } | grep -e '^-A' -e '^:.* - ' -e 'DROP \[' | grep -v POSTERN | cut -d[ -f1; ip rule | sort; ip -6 rule | sort`
	for _, backEnd := range []string{"nft", "legacy"} {
		for _, dockerFirst := range []bool{true, false} {
			t.Run(fmt.Sprint(backEnd, " Docker first: ", dockerFirst), func(t *testing.T) {
				s := newSegment(t)
				s.ordinaryWorld()
				m := s.machine(1, 1)
				programs := map[string]string{}
				for _, name := range strings.Fields("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
					programs[name] = "/usr/sbin/xtables-" + backEnd + "-multi"
				}
				s.withPrograms(programs)
				s.env = append(s.env, "XTABLES_LOCKFILE="+s.base+"/lock")
				s.bare("echo 1 > /proc/sys/net/ipv4/ip_forward").exits(0)
				equal(t, "plain routing", m.reaches("10.10.0.9"), true)
				s.bare("postern firewall close --interface lab0 --interface later0").exits(0)
				equal(t, "before the start", m.reaches("10.10.11.31"), false)
				if dockerFirst {
					s.bare(docker).exits(0)
				}
				p := s.serve(gatewayPolicy)
				if !dockerFirst {
					s.bare(docker).exits(0)
				}
				theirs := s.bare(others).stdout.String()
				filters := func() {
					t.Helper()
					m.sh(`curl -sS 10.10.11.5 '[2001:db8:1:11::5]' a.test; curl -s -m 20 10.10.0.32; echo $?`).prints("hello 10.10.11.5/\nhello [2001:db8:1:11::5]/\nhello a.test/\n7\n")
				}
				filters()
				s.bare("postern serve --allow 0.0.0.0/0 --interface lab0").exits(125, "only one")
				s.bare("postern firewall remove").exits(1, "only one")

				s.bare("iptables -I FORWARD -i lab0 -j ACCEPT; iptables -t mangle -I PREROUTING -i lab0 -d 10.10.0.33 -j ACCEPT").exits(0)
				equal(t, "past another owner's ACCEPT", m.reaches("10.10.0.32") || m.reaches("10.10.0.33"), false)
				s.bare("iptables -D FORWARD -i lab0 -j ACCEPT; iptables -t mangle -F; ip6tables -F POSTERN-CROSS; ip rule del pref 76").exits(0)
				s.awaitRecord("kind=policy reason=rules_restored detail=IPv4")
				s.awaitRecord("kind=policy reason=rules_restored detail=IPv6")
				filters()
				equal(t, "other owners' rules", s.bare(others).stdout.String(), theirs)

				s.echoes("10.10.11.5:7")
				live := m.tcp("10.10.11.5:7")
				p.stop()
				wasReset(t, live)
				equal(t, "after the stop", m.reaches("10.10.11.31"), false)
				s.reached("", "10.10.11.31 10.10.0.32 10.10.0.33")
				s.reached("10.10.11.5 10.10.0.9", "")
				s.bare("postern firewall remove && postern firewall remove && ! { iptables-save; ip6tables-save; ip rule; ip -6 rule; } | grep -e POSTERN -e 7680").exits(0)
				s.bare("iptables -S FORWARD; iptables -S DOCKER-USER").prints("-P FORWARD DROP\n-A FORWARD -j DOCKER-USER\n-N DOCKER-USER\n-A DOCKER-USER -i docker0 -j DROP\n")
			})
		}
	}
}

func TestInboundFlowsNeedABlock(t *testing.T) {
	s := newSegment(t)
	m, other := s.machine(1, 1), s.machine(2, 2)
	arrived := new(output)
	for _, address := range []string{m.ipv4 + ":22", m.ipv4 + ":23", "[" + m.ipv6 + "]:22"} {
		listener, err := socket.Namespace(m.thread.Socket).ListenTCP(netip.MustParseAddrPort(address), false)
		check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				fmt.Fprintln(arrived, address)
				go func() { _, _ = io.Copy(conn, conn) }()
			}
		}()
	}
	s.serve(gatewayPolicy+`
		allow "neighbours" { cidrs = ["10.77.0.0/16"] }
		inbound "ssh" {
		  from  = ["192.0.2.0/24"]
		  ports = [22]
		}`, "--listen-proxy=10.77.0.1:3128")
	world := &inside{process: m.process, network: s.World.Socket}
	for _, address := range []string{m.ipv4 + ":23", "[" + m.ipv6 + "]:22"} {
		if _, err := world.dial(unix.SOCK_STREAM, address); err == nil {
			t.Errorf("%s is open", address)
		}
	}
	contains(t, other.say("10.77.0.1:3128", connect(m.ipv4+":22")), "403", "no_inbound_rule")
	admitted := world.tcp(m.ipv4 + ":22")
	alive(t, admitted)
	m.sh("curl -s 10.10.0.10").exits(7)
	wasReset(t, admitted)
	if _, err := world.dial(unix.SOCK_STREAM, m.ipv4+":22"); err == nil {
		t.Error("a quarantined client can be reached")
	}
	equal(t, "connections", arrived.String(), m.ipv4+":22\n")
	s.audited("inbound=true verdict=allow rule=ssh source=192.0.2.1", "inbound=true port=23 reason=no_inbound_rule", "reason=quarantined_destination")

	s.ctl("release " + m.ipv4).exits(0)
	s.policy(`inbound "wider" {
		from  = ["192.0.2.0/24", "2001:db8::/32"]
		ports = [22, 23]
	}`)
	s.ctl("reload").exits(0)
	alive(t, world.tcp(m.ipv4+":23"), world.tcp("["+m.ipv6+"]:22"))
	contains(t, arrived.String(), m.ipv4+":23", m.ipv6+"]:22")
}

func TestAnAddressIsNotAnIdentity(t *testing.T) {
	s := newSegment(t)
	s.ordinaryWorld()
	stored, err := os.ReadFile("testdata/state-v1.json")
	check(t, err)
	s.write(s.base+"/state/state.json", string(stored))
	first, quarantined, forger := s.machine(1, 1), s.machine(2, 2), s.machine(3, 3)
	s.serve(gatewayPolicy + `
		client "builder" {
		  mac       = "02:77:00:00:00:09"
		  addresses = ["10.77.1.9"]
		}
		allow "builders" {
		  cidrs   = ["10.10.0.9"]
		  sources = ["10.77.1.9"]
		}`)
	s.ctl("status --json").exits(0, `"quarantined":2`)
	equal(t, "a client from the stored state", quarantined.reaches("10.10.11.5"), false)
	first.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	forger.sh(`ping -c1 10.10.11.5 >/dev/null; python3 -c 'from socket import *
for source, to in ("10.77.1.1", "10.10.11.33"), ("10.77.1.9", "10.10.0.9"), ("203.0.113.9", "10.10.11.33"), ("10.77.1.1", "10.10.0.10"):
    s = socket(AF_INET, SOCK_DGRAM); s.setsockopt(SOL_IP, IP_TRANSPARENT, 1); s.bind((source, 0)); s.sendto(b"x", (to, 9))'`).exits(0)
	s.awaitRecord("verdict=kill session=" + forger.mac)
	equal(t, "forged packets", s.count("reason=spoofed_source session="+forger.mac), 3)
	equal(t, "the forger's victim works", first.reaches("10.10.11.5"), true)
	s.reached("", "10.10.11.33 10.10.0.9")
	s.carries(first.inside, "10.10.11.33:9")
	equal(t, "the address's owner", s.machine(9, 9).reaches("10.10.0.9"), true)

	// Another machine takes over the first one's address, and none of its pins.
	s.ip(first.thread, "link del eth0")
	heir := s.machine(1, 11)
	eventually(t, func() bool { return heir.reaches("10.10.11.5") }, func() string { return "the address cannot be used again" })
	if _, err := heir.dial(unix.SOCK_STREAM, "203.0.113.1:80"); err == nil {
		t.Error("a pin was inherited")
	}
}

func TestDatagramsSentInOneBatchAreRelayed(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1")
	s.echoUDP("203.0.113.1:443")
	s.serve(`allow "quic" {
		domains   = ["a.test"]
		protocols = ["udp"]
	}`)
	s.machine(1, 1).sh(`python3 -c '
import socket
s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(20); s.connect(("a.test", 443))
s.send(b"first"); print(s.recv(99))
s.setsockopt(socket.SOL_UDP, 103, 3)  # UDP_SEGMENT
s.send(b"onetwosix"); print(*(s.recv(99) for _ in range(3)))'`).prints("b'first'\nb'one' b'two' b'six'\n")
	equal(t, "sessions of nobody", s.count("session=00:00:00:00:00:00"), 0)
}
