package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const strictPolicy = `
	allow "web" { domains = ["a.test", "b.test"] }
	deny "telemetry" { domains = ["telemetry.test"] }
	kill_switch {
	  on_outbound_dns      = true
	  on_unexpected_egress = true
	}
`

func TestSearchListTripsNoKillSwitch(t *testing.T) {
	s := newSegment(t)
	s.ordinaryWorld()
	m, other := s.machine(1, 1), s.machine(2, 2)
	s.serve(strictPolicy)
	s.write("resolv.conf", "nameserver 10.77.0.1\nsearch lab.internal corp.example\noptions ndots:5\n")
	m.sh(`unshare -m sh -c 'mount --bind resolv.conf /etc/resolv.conf; getent hosts telemetry.test; curl -sS a.test'`).prints("hello a.test/\n")
	s.audited("verdict=deny reason=search_suffix name=a.test.lab.internal", "verdict=deny reason=search_suffix name=a.test.corp.example")
	for n := range 4 {
		m.resolves(fmt.Sprint("b.test.suffix", n), dns.TypeA, "NXDOMAIN")
	}
	m.resolves("b.test.lab.internal", dns.TypeA, "NXDOMAIN")
	equal(t, "kills", s.count("verdict=kill"), 0)

	m.resolves("a.test.one-too-many", dns.TypeA, "NXDOMAIN")
	other.resolves("a.test.lab.internal", dns.TypeA, "NXDOMAIN")
	other.resolves("evil.test.lab.internal", dns.TypeA, "NXDOMAIN")
	s.audited("verdict=kill name=a.test.one-too-many", "verdict=kill name=evil.test.lab.internal")
	s.asked("a.test")
}

func TestPingAndNTPToTheGatewayTripNoKillSwitch(t *testing.T) {
	s := newSegment(t)
	m, other := s.machine(1, 1), s.machine(2, 2)
	s.serve(strictPolicy)
	for _, gateway := range []string{"10.77.0.1", "fd77::ffff"} {
		m.sh("ping -c1 -W5 " + gateway).exits(1)
		m.sh("echo > /dev/udp/" + gateway + "/123").exits(0)
		s.awaitRecord("verdict=deny port=123 address=" + gateway)
		s.audited("verdict=deny protocol=icmp address=" + gateway)
	}
	equal(t, "kills", s.count("verdict=kill"), 0)
	m.sh("echo > /dev/tcp/10.77.0.1/22").exits(1)
	other.sh("echo > /dev/udp/203.0.113.9/123").exits(0)
	s.awaitRecord("verdict=kill port=123 address=203.0.113.9")
	s.audited("verdict=kill port=22")
	s.reached("", "203.0.113.9")
}

func TestPinsAndBudgetsOutliveARestart(t *testing.T) {
	const policy = strictPolicy + `
		allow "metered" {
		  domains = ["*.c.test"]
		  ports   = [9]
		  limits {
		    bytes_out      = 100
		    distinct_names = 1
		  }
		}`
	s := newSegment(t)
	s.ordinaryWorld()
	s.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:1::1", "x.c.test. A 203.0.113.3", "y.c.test. A 203.0.113.3")
	received := s.sink("203.0.113.3:9")
	m, other := s.machine(1, 1), s.machine(2, 2)
	p := s.serve(policy)
	m.sh("curl -sS -4 a.test; curl -sS -6 a.test").exits(0)
	m.resolves("x.c.test", dns.TypeA, "NOERROR 203.0.113.3")
	equal(t, "the first upload", m.say("203.0.113.3:9", strings.Repeat("\x00", 60)), "got 60")
	for range 2 { // a client that is silent in between is kept too
		p.stop()
		p = s.serve(policy)
	}
	m.sh("curl -sS --resolve a.test:80:203.0.113.1 a.test; curl -sS --resolve a.test:80:[2001:db8:1::1] a.test").prints("hello a.test/\nhello a.test/\n")
	m.resolves("y.c.test", dns.TypeA, "NXDOMAIN")
	m.resolves("x.c.test", dns.TypeA, "NOERROR 203.0.113.3")
	m.say("203.0.113.3:9", strings.Repeat("\x00", 60))
	s.awaitRecord("reason=limit_exceeded rule=allow.metered.limits.bytes_out")
	eventually(t, func() bool { return len(received.String()) == 100-2*len("x.c.test") }, func() string {
		return fmt.Sprint(len(received.String()), " bytes at the server, beside two lookups")
	})
	equal(t, "kills", s.count("verdict=kill"), 0)

	equal(t, "another's pin serves", other.reaches("--resolve a.test:80:203.0.113.1 a.test"), false)
	s.audited("verdict=kill session=" + other.mac)
}

func TestLostPinsTripNoKillSwitch(t *testing.T) {
	for name, lose := range map[string]func(*segment, *process){
		"crash": func(s *segment, p *process) {
			_, _ = p.Process.Kill(), p.Wait()
			s.serve(strictPolicy).stop() // a clean restart does not bring them back
			s.serve(strictPolicy)
		},
		"upgrade from a release that kept none": func(s *segment, p *process) {
			p.stop()
			check(s.t, os.RemoveAll(s.base+"/state"))
			s.serve(strictPolicy)
		},
		"takeover": func(s *segment, _ *process) { s.ip(s.Host, "addr add 10.77.0.254/16 dev lab0") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSegment(t)
			s.ordinaryWorld()
			s.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.1")
			m := s.machine(1, 1)
			lose(s, s.serve(strictPolicy))
			const remembered = "-f --resolve a.test:80:203.0.113.1 a.test"
			equal(t, "a remembered address serves", m.reaches(remembered), false)
			m.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.1")
			equal(t, "it serves under another name's pin", m.reaches(remembered), false)
			s.reached("", "203.0.113.1")
			equal(t, "quiet refusals", s.count("verdict=deny reason=pin_lost"), 2)
			m.sh("curl -sS -4 a.test").prints("hello a.test/\n")

			// No pin could have admitted these.
			for i, attempt := range []string{"203.0.113.1:22", "10.10.0.9", "--resolve evil.test:80:203.0.113.1 evil.test"} {
				equal(t, attempt, m.reaches("-f "+attempt), false)
				equal(t, "kills", s.count("verdict=kill"), i+1)
				s.ctl("release " + m.ipv4).exits(0)
			}
		})
	}
}

func TestSlowDiskHoldsUpNoOtherClient(t *testing.T) {
	r := newRig(t, "serve", 3)
	r.bootWithEchoes(faultPolicy + `kill_switch { on_outbound_dns = true }`)
	stuck := r.base + "/state/state.json.new" // opening a pipe waits for its reader
	check(t, unix.Mkfifo(stuck, 0o600))
	_, err := r.client(1).udp("10.10.0.10:9").Write(nil)
	check(t, err)
	r.awaitRecord("verdict=kill rule=dc")
	r.client(2).resolves("evil.test", dns.TypeA, "NXDOMAIN")
	r.serves(r.client(3))

	reader, err := os.OpenFile(stuck, os.O_RDONLY|unix.O_NONBLOCK, 0)
	check(t, err)
	defer reader.Close()
	check(t, os.Remove(stuck))
	eventually(t, func() bool { return strings.Count(r.read(r.base+"/state/state.json"), `"mac"`) == 2 }, r.supervisor.stderr.String)
}
