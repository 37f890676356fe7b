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

	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
	"postern/internal/net/socket"
)

// The lab's world has a server for each of these, and each client does some of them every day.
var dailyWork = map[string]string{
	"packages": "curl -fsS -m 5 --cacert ca.pem https://a.test/",
	"wiki":     "curl -fsS -m 5 http://wiki.test/",
	"ipv6":     "curl -fsS -m 5 -6 http://b.test/",
	"by-ip":    "curl -fsS -m 5 http://203.0.113.1/",
	"database": "exec 3<>/dev/tcp/db.test/5432; echo >&3; read -t 5 <&3",
	"ntp":      "exec 3<>/dev/udp/10.10.0.7/123; echo >&3; timeout 5 head -c 1 <&3",
	"ping":     "ping -c 1 -W 5 10.10.0.7",
}

func (m *machine) does(work string) bool {
	return m.sh(dailyWork[work]).ProcessState.ExitCode() == 0
}

// The steps are those of docs/rollout.md.
func TestLabGoesFromMonitoringToEnforcement(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1", "b.test. AAAA 2001:db8:1::1", "wiki.test. A 10.10.0.5", "db.test. A 10.10.0.6", "evil.test. A 203.0.113.66", "new.test. A 203.0.113.9")
	s.web("203.0.113.1:443", "203.0.113.1:80", "[2001:db8:1::1]:80", "10.10.0.5:80", "203.0.113.66:80", "203.0.113.9:80")
	s.echoes("10.10.0.6:5432")
	s.echoUDP("10.10.0.7:123")
	works := [][]string{{"packages", "ntp", "ipv6"}, {"packages", "ntp", "ipv6"}, {"wiki", "ntp", "database"}, {"by-ip", "ping", "packages"}, {"wiki"}}
	var machines []*machine
	blocks := make([]string, 4) // the fifth is in nobody's inventory
	for n := range works {
		machines = append(machines, s.machine(n+1, n+1))
	}
	policy := func(monitored ...int) string {
		for n, name := range []string{"builder-1", "builder-2", "analyst", "scanner"} {
			groups := map[bool]string{true: `groups = ["builders"]`}[n < 2]
			blocks[n] = fmt.Sprintf("client %q {\n mac = %q\n %s\n monitor = %t\n}\n", name, machines[n].mac, groups, strings.Contains(fmt.Sprint(monitored), fmt.Sprint(n)))
		}
		return strings.Join(blocks, "") + "deny \"evil\" { domains = [\"evil.test\"] }\nkill_switch {\n on_outbound_dns = true\n on_unexpected_egress = true\n}\n"
	}
	operator := listenIn(t, machines[2].thread.Socket, "10.77.1.3:22")
	everyoneWorks := func(stage string) {
		t.Helper()
		for n, m := range machines {
			for _, work := range works[n] {
				equal(t, fmt.Sprint(stage, ": ", work, " of client ", n+1), m.does(work), true)
			}
		}
		conn, err := socket.Namespace(s.World.Socket).Dial(t.Context(), unix.SOCK_STREAM, 0, operator)
		check(t, err)
		alive(t, conn)
		check(t, conn.Close())
	}

	gateway := s.serve(policy(), "--monitor", "--metrics=127.0.0.1:9090", "--audit-max-size=4KB", "--audit="+s.base+"/logs/audit.jsonl")
	everyoneWorks("watched")
	equal(t, "a denied name under monitoring", machines[0].reaches("evil.test"), false)
	equal(t, "the gateway's own port under monitoring", machines[0].reaches("192.0.2.2:9090"), false)
	s.reached("203.0.113.1", "203.0.113.66")
	s.ctl("status").exits(0, "MONITORING", "of which 0 quarantined")
	s.bare("curl -sS 127.0.0.1:9090/metrics").exits(0, "postern_monitor 1", `reason="monitor"`)
	gateway.stop()

	s.bare("ls ../../logs/audit.jsonl.0*; postern policy learn ../../logs --policy ../../policy.hcl > learned.hcl").exits(0)
	contains(t, strings.Join(strings.Fields(s.read("learned.hcl")), " "), `clients = ["builders"]`, `client "machine-027700000005"`, `inbound "learned-tcp-to-10.77.1.3"`, `resolves_to = ["10.10.0.6"]`)
	s.bare(`postern policy test ../../policy.hcl learned.hcl; postern policy check ../../policy.hcl learned.hcl`).exits(0, "ok: ")
	s.write("new.hcl", `include = ["../../policy.hcl", "learned.hcl"]`)
	s.bare("postern policy diff ../../policy.hcl ../../policy.hcl --replay ../../logs").exits(0, "wiki.test:80 --client analyst", "now killed")
	if said := s.bare("postern policy diff ../../policy.hcl new.hcl --replay ../../logs").stdout.String(); !strings.Contains(said, "Replay: 0 of") {
		t.Errorf("the learned rules would cut something:\n%s", said)
	}

	s.serve(policy(1, 2, 3), "--policy="+s.path("learned.hcl"))
	everyoneWorks("one enforced")
	equal(t, "a watched client at a new site", machines[1].reaches("new.test"), true)
	s.ctl("status").exits(0, "builder-2, analyst, scanner")

	s.policy(policy())
	s.ctl("reload").exits(0)
	everyoneWorks("all enforced")
	before := s.arrivals("10.10.0.5")
	equal(t, "a builder at the analyst's wiki", machines[0].reaches("wiki.test"), false)
	equal(t, "packets from the builder", s.arrivals("10.10.0.5"), before)
	s.audited("session=builder-1 verdict=kill name=wiki.test")
}

func TestClientsHoldAtEveryAddress(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2")
	s.web("[2001:db8:1::1]:80", "[2001:db8:1::2]:80")
	guest, other := s.machine(1, 1), s.machine(2, 2)
	s.serve(fmt.Sprintf(`client "guest" {
		  mac       = %q
		  addresses = ["10.77.1.1"]
		  groups    = ["visitors"]
		}
		allow "names" { domains = ["*.test"] }
		allow "lab"   { cidrs = ["2001:db8:1::/64"] }
		deny "name" {
		  domains = ["b.test"]
		  clients = ["visitors"]
		}
		deny "address" {
		  cidrs   = ["2001:db8:1::2"]
		  clients = ["guest"]
		}`, guest.mac))
	s.ip(guest.thread, "addr add fd77::beef/64 dev eth0 nodad", "addr add fe80::beef/64 dev eth0 nodad")
	guest.sh("curl -fsS -m 5 --interface fd77::beef 'http://[2001:db8:1::1]'").exits(0)
	guest.sh("curl -fsS -m 5 --interface fd77::beef 'http://[2001:db8:1::2]'").exits(7)
	guest.sh("dig @fe80::ffff%eth0 a.test; dig @fe80::ffff%eth0 b.test").exits(0, "203.0.113.1", "NXDOMAIN")
	s.reached("2001:db8:1::1", "2001:db8:1::2")
	s.asked("a.test")
	equal(t, "another client there", other.reaches("'http://[2001:db8:1::2]'"), true)
	other.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.2")
}

func TestExpiryCutsLiveFlowsWithNoReload(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		ended := r.echoes("10.10.0.1:7", "10.10.0.2:7", "203.0.113.1:7")
		r.Resolver.Set("a.test. A 203.0.113.1")
		policy := func(expires time.Time) string {
			return fmt.Sprintf(`allow "lasting" { cidrs = ["10.10.0.2"] }
				allow "address" {
				  cidrs   = ["10.10.0.1"]
				  expires = %q
				}
				allow "name" {
				  domains = ["a.test"]
				  ports   = [7]
				  expires = %[1]q
				}
				kill_switch {
				  on_outbound_dns      = true
				  on_unexpected_egress = true
				}`, expires.Format(time.RFC3339))
		}
		r.flags = []string{r.policy(policy(time.Now().Add(time.Hour)))}
		r.boot()
		in := r.clients[0]
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		lasting, byAddress, byName := in.tcp("10.10.0.2:7"), in.tcp("10.10.0.1:7"), in.tcp("203.0.113.1:7")
		alive(t, lasting, byAddress, byName)
		r.policy(policy(time.Now().Add(2 * time.Second)))
		r.ctl("reload").exits(0)

		wasReset(t, byAddress, byName)
		serversWereReset(t, ended, 2)
		before := r.arrivals("10.10.0.1")
		in.resolves("a.test", dns.TypeA, "NXDOMAIN")
		_, err := in.dial(unix.SOCK_STREAM, "10.10.0.1:7")
		equal(t, "a new flow is refused", err != nil, true)
		equal(t, "packets after the expiry", r.arrivals("10.10.0.1"), before)
		alive(t, lasting)
		r.audited("verdict=deny reason=expired rule=address", "kind=dns verdict=deny reason=expired")
	})
}

func TestFailedReloadKeepsTheOldList(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2")
	s.web("203.0.113.1:80", "203.0.113.2:80", "10.10.0.1:80")
	m := s.machine(1, 1)
	s.write(s.base+"/names.txt", "0.0.0.0 a.test\r\n")
	s.write(s.base+"/cidrs.txt", "10.10.0.0/24 # the lab\n")
	s.serve("allow \"names\" { domains_file = \"names.txt\" }\nallow \"cidrs\" { cidrs_file = \"cidrs.txt\" }")
	s.write(s.base+"/names.txt", "b.test\nhttp://c.test/\n")
	s.ctl("reload").exits(1, "names.txt:2:1", "is a URL")
	equal(t, "reached", fmt.Sprint(m.reaches("a.test"), m.reaches("b.test"), m.reaches("10.10.0.1")), "true false true")
	s.reached("203.0.113.1", "203.0.113.2")
	s.write(s.base+"/names.txt", "b.test\n")
	s.ctl("reload").exits(0)
	equal(t, "reached", fmt.Sprint(m.reaches("a.test"), m.reaches("b.test")), "false true")
}

// tunnel joins a new machine to the gateway by a pair of tun interfaces, as a VPN does.
func (s *segment) tunnel() *machine {
	m := &machine{thread: s.namespace(), ipv4: "10.88.0.2", ipv6: "fd88::2"}
	m.inside = &inside{process: &process{lab: s.lab}, network: m.thread.Socket, resolver: "10.88.0.1:53"}
	open := func(in *netns.Thread) (file *os.File) {
		check(s.t, in.Do(func() error {
			fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			request, _ := unix.NewIfreq("tun0")
			request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
			if err == nil {
				err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
				file = os.NewFile(uintptr(fd), "tun")
			}
			return err
		}))
		s.t.Cleanup(func() { _ = file.Close() })
		return file
	}
	near, far := open(s.Host), open(m.thread)
	s.ip(s.Host, "addr add 10.88.0.1/24 dev tun0", "addr add fd88::1/64 dev tun0 nodad", "link set tun0 up")
	s.ip(m.thread, "link set lo up", "addr add 10.88.0.2/24 dev tun0", "addr add fd88::2/64 dev tun0 nodad", "link set tun0 up", "route add default dev tun0", "route add ::/0 dev tun0")
	for from, to := range map[*os.File]*os.File{near: far, far: near} {
		go func() { _, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) }()
	}
	return m
}

// behind puts a new machine behind a router that is a machine of the segment.
func (s *segment) behind(router *machine) *machine {
	m := &machine{thread: s.namespace(), ipv4: "10.88.0.2", ipv6: "fd88::2"}
	m.inside = &inside{process: &process{lab: s.lab}, network: m.thread.Socket, resolver: "10.77.0.1:53"}
	s.ip(router.thread, "link add inner type veth peer name eth0 netns "+pathOf(m.thread), "addr add 10.88.0.1/24 dev inner", "addr add fd88::1/64 dev inner nodad",
		"link set inner addrgenmode none", "addr add fe80::1/64 dev inner nodad", "addr add fe80::2/64 dev eth0 nodad", "link set inner up")
	check(s.t, router.thread.Do(func() error { return netns.Set("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1") }))
	s.ip(m.thread, "link set lo up", "addr add 10.88.0.2/24 dev eth0", "addr add fd88::2/64 dev eth0 nodad", "link set eth0 up", "route add default via 10.88.0.1", "route add default via fd88::1")
	s.ip(s.Host, "route add 10.88.0.0/24 via "+router.ipv4, "route add fd88::/64 via "+router.ipv6)
	return m
}

func TestRoutedClientsGoByAddress(t *testing.T) {
	for _, way := range []string{"tunnel", "router"} {
		t.Run(way, func(t *testing.T) {
			s := newSegment(t)
			s.Resolver.Set("a.test. A 203.0.113.1")
			s.web("203.0.113.1:80", "10.10.0.1:80", "10.10.0.2:80", "[2001:db8:1::1]:80")
			neighbour := s.machine(9, 9)
			var laptop *machine
			flags := []string{"--masquerade", "--interface=tun0"}
			if way == "tunnel" {
				laptop = s.tunnel()
			} else {
				laptop, flags = s.behind(s.machine(1, 1)), []string{"--masquerade", "--routed=10.88.0.0/24", "--routed=fd88::/64"}
			}
			s.serve(`client "laptop" { addresses = ["10.88.0.2", "fd88::2"] }
				allow "name" {
				  domains = ["a.test"]
				  clients = ["laptop"]
				}
				allow "address" {
				  cidrs   = ["10.10.0.1", "10.10.0.3", "2001:db8:1::/64"]
				  clients = ["laptop"]
				}`, flags...)
			laptop.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
			laptop.sh("curl -fsS -m 9 -H 'Host: a.test' 203.0.113.1 && curl -fsS -m 9 10.10.0.1 'http://[2001:db8:1::1]'").exits(0)
			equal(t, "a refused address", laptop.reaches("10.10.0.2"), false)
			s.audited("session=laptop source=10.88.0.2 forwarded=true", "session=laptop source=fd88::2 verdict=allow", "session=laptop address=10.10.0.2 verdict=deny")

			s.ip(neighbour.thread, "addr add 10.88.0.2/32 dev eth0")
			neighbour.sh("ping -c 1 -W 0.2 -I 10.88.0.2 10.10.0.3").exits(1)
			s.awaitRecord("session=" + neighbour.mac + " reason=spoofed_source")
			s.reached("10.10.0.1", "10.10.0.2 10.10.0.3")
			laptop.sh("ping -c 1 10.10.0.3").exits(0)

			s.ctl("kill laptop").exits(0)
			laptop.sh("ping -c 1 -W 0.2 2001:db8:1::2").exits(1)
			s.awaitRecord("session=laptop source=fd88::2 reason=session_killed")
			s.reached("2001:db8:1::1", "2001:db8:1::2")
		})
	}
}

// listenIn serves TCP echo in a client's namespace.
func listenIn(t testing.TB, in socket.Namespace, address string) netip.AddrPort {
	listener, err := in.ListenTCP(netip.MustParseAddrPort(address), false)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go testlab.ServeEach(listener.AcceptTCP, func(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) })
	return netip.MustParseAddrPort(address)
}
