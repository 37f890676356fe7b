package e2e

import (
	"encoding/base32"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// tally is a server that counts what it is sent, and how its connections end.
type tally struct{ bytes, open, accepted, reset atomic.Int64 }

func (l *lab) tally(addresses ...string) *tally {
	c := new(tally)
	for _, address := range addresses {
		check(l.t, l.ServeTCP(address, func(conn *net.TCPConn) {
			c.open.Add(1)
			defer c.open.Add(-1)
			c.accepted.Add(1)
			_, _ = conn.Write([]byte{0})
			n, err := io.Copy(io.Discard, conn)
			if c.bytes.Add(n); err != nil {
				c.reset.Add(1)
			}
		}))
	}
	return c
}

// settled waits for every connection to end, and returns the bytes that came.
func (c *tally) settled(t testing.TB) int64 {
	t.Helper()
	eventually(t, func() bool { return c.open.Load() == 0 }, func() string { return "a connection is still open at the server" })
	return c.bytes.Load()
}

// greeted opens a flow to a tally, and returns nil if it did not get there.
func (in *inside) greeted(address string) *net.TCPConn {
	conn, err := in.dial(unix.SOCK_STREAM, address)
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil {
		return nil
	}
	return conn.(*net.TCPConn)
}

// upload opens flows, and then sends so many bytes on each at once.
func (in *inside) upload(address string, flows, size int) {
	in.lab.t.Helper()
	var conns []*net.TCPConn
	for range flows {
		if conns = append(conns, in.greeted(address)); conns[len(conns)-1] == nil {
			in.lab.t.Fatal("no flow to ", address)
		}
	}
	var senders sync.WaitGroup
	for _, conn := range conns {
		senders.Go(func() {
			_, _ = conn.Write(make([]byte, size))
			_ = conn.CloseWrite()
			_, _ = io.Copy(io.Discard, conn)
		})
	}
	senders.Wait()
}

// eachMode runs a test under run and as a client of serve, with the same policy.
func eachMode(t *testing.T, policy string, test func(t *testing.T, l *lab, in *inside)) {
	t.Parallel()
	t.Run("run", func(t *testing.T) {
		l := newLab(t)
		test(t, l, l.enter(l.policy(policy)))
	})
	t.Run("serve", func(t *testing.T) {
		s := newSegment(t)
		m := s.machine(1, 1)
		s.serve(policy)
		test(t, s.lab, m.inside)
	})
}

func TestBytesOutCutsRelayedFlowsAtTheLimit(t *testing.T) {
	eachMode(t, `
		allow "all" {
		  domains = ["*.test"]
		  ports   = [9]
		}
		allow "uploads" {
		  domains = ["a.test"]
		  ports   = [9]
		  limits { bytes_out = "3MB" }
		}`, func(t *testing.T, l *lab, in *inside) {
		l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2")
		limited, free := l.tally("203.0.113.1:9"), l.tally("203.0.113.2:9")
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		in.upload("203.0.113.1:9", 16, 4_000_000)
		equal(t, "bytes at the server", limited.settled(t), int64(3_000_000-len("a.test")))
		equal(t, "flows that the server saw reset", limited.reset.Load(), 16)
		equal(t, "a further flow", in.greeted("203.0.113.1:9"), nil)
		equal(t, "flows at the server", limited.accepted.Load(), 16)
		l.awaitRecord("verdict=deny reason=limit_exceeded rule=allow.uploads.limits.bytes_out name=a.test port=9")

		in.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.2")
		in.upload("203.0.113.2:9", 1, 4_000_000)
		equal(t, "bytes under the other rule", free.settled(t), 4_000_000)
	})
}

func TestBytesOutCutsForwardedFlowsOfOneClient(t *testing.T) {
	s := newSegment(t)
	first, second, exempt := s.machine(1, 1), s.machine(2, 2), s.machine(200, 3)
	s.serve(`
		allow "lab" { cidrs = ["10.10.11.0/24", "2001:db8:1:11::/64"] }
		limits "low" {
		  sources   = ["10.77.1.0/28", "fd77::/124"]
		  bytes_out = "1MB"
		}`, "--masquerade")
	s.sink("10.10.11.5:22")
	first.sh(`for scan in -sS -sA -sX; do nmap -n -Pn --max-retries 1 --max-rtt-timeout 500ms $scan -p22,23 -oG - 10.10.11.5 | grep -o '2./[a-z|]*' | xargs; done`).
		prints("22/open 23/closed\n22/unfiltered 23/unfiltered\n22/open|filtered 23/closed\n")
	check(t, s.ServeTCP("10.10.11.5:19", func(conn *net.TCPConn) { _, _ = conn.Write(make([]byte, 20_000_000)) }))
	equal(t, "a download", len(first.say("10.10.11.5:19")), 20_000_000)

	for m, address := range map[*machine]string{first: "10.10.11.5:9", second: "[2001:db8:1:11::5]:9"} {
		server := s.tally(address)
		m.upload(address, 4, 4_000_000)
		// A segment that is sent twice is paid for twice, which a busy machine makes happen.
		if got := server.settled(t); got > 1_000_000 || got < 500_000 {
			t.Errorf("%d bytes reached %s", got, address)
		}
		t.Log(server.bytes.Load(), "bytes reached", address)
		equal(t, "flows that the server saw reset", server.reset.Load(), 4)
		s.awaitRecord("reason=limit_exceeded rule=limits.low.bytes_out forwarded=true session=" + m.mac)
	}
	equal(t, "packets that were taken for another client's", s.count("reason=spoofed_source"), 0)
	server := s.tally("10.10.11.6:9")
	exempt.upload("10.10.11.6:9", 1, 4_000_000)
	equal(t, "bytes of a client with no limit", server.settled(t), 4_000_000)
}

func TestBytesOutCoversDatagramsAndPings(t *testing.T) {
	const policy = `
		allow "lab" { cidrs = ["10.10.11.0/24"] }
		limits { bytes_out = 2500 }`
	const script = `for host in 5 6; do ping -n -c1 -W5 -s 1000 10.10.11.$host >/dev/null; echo -n $?; done
		ping -n -c1 -W1 -s 1000 10.10.11.7 >/dev/null; echo -n $?
		head -c 501 /dev/zero >/dev/udp/10.10.11.8/7; head -c 500 /dev/zero >/dev/udp/10.10.11.9/7; echo >/dev/udp/10.10.11.10/7`
	verify := func(l *lab) {
		l.awaitRecord("reason=limit_exceeded rule=limits.bytes_out address=10.10.11.10")
		l.reached("10.10.11.5 10.10.11.6 10.10.11.9", "10.10.11.7 10.10.11.8 10.10.11.10")
	}
	t.Parallel()
	t.Run("run", func(t *testing.T) {
		l := newLab(t)
		l.asRoot = true
		l.run(script, l.policy(policy)).exits(0, "001", "to allow it: raise limits.bytes_out")
		verify(l)
	})
	t.Run("serve", func(t *testing.T) {
		s := newSegment(t)
		m := s.machine(1, 1)
		s.serve(policy)
		m.sh(script).exits(0, "001")
		verify(s.lab)
	})
}

func TestFlowLimitsRefuseBeforeTheServerIsReached(t *testing.T) {
	eachMode(t, `
		allow "few" {
		  cidrs = ["10.10.11.5"]
		  limits { open_flows = 2 }
		}
		allow "slow" {
		  cidrs = ["10.10.11.6"]
		  limits { flows_per_minute = 3 }
		}
		allow "web" {
		  domains = ["a.test"]
		  ports   = [9]
		  limits {
		    open_flows       = 2
		    flows_per_minute = 3
		  }
		}`, func(t *testing.T, l *lab, in *inside) {
		l.Resolver.Set("a.test. A 203.0.113.1")
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		for _, address := range []string{"10.10.11.5:9", "203.0.113.1:9"} {
			server := l.tally(address)
			one, two := in.greeted(address), in.greeted(address)
			if one == nil || two == nil || in.greeted(address) != nil {
				t.Fatal("want two flows and no third to ", address)
			}
			equal(t, "flows at the server", server.accepted.Load(), 2)
			check(t, one.Close())
			eventually(t, func() bool { return in.greeted(address) != nil }, func() string { return "a closed flow keeps its place" })
		}
		server := l.tally("10.10.11.6:9")
		for i := range 5 {
			equal(t, fmt.Sprint("flow ", i), in.greeted("10.10.11.6:9") != nil, i < 3)
		}
		equal(t, "flows at the server", server.accepted.Load(), 3)
		in.greeted("203.0.113.1:9")
		for _, rule := range []string{"few.limits.open_flows", "slow.limits.flows_per_minute", "web.limits.open_flows", "web.limits.flows_per_minute"} {
			l.awaitRecord("verdict=deny reason=limit_exceeded rule=allow." + rule)
		}
	})
}

func TestRequestsAndNamesAreCounted(t *testing.T) {
	eachMode(t, `
		allow "lab" { cidrs = ["10.10.11.5"] }
		allow "web" { domains = ["*.test"] }
		limits {
		  requests_per_minute = 3
		  distinct_names      = 2
		}`, func(t *testing.T, l *lab, in *inside) {
		l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.1", "c.test. A 203.0.113.1")
		for _, name := range []string{"a.test", "b.test", "A.test"} {
			in.resolves(name, dns.TypeA, "NOERROR 203.0.113.1")
		}
		in.resolves("c.test", dns.TypeA, "NXDOMAIN")
		l.asked("a.test b.test")
		l.awaitRecord("kind=dns name=c.test reason=limit_exceeded rule=limits.distinct_names")

		seen := l.web("203.0.113.1:80", "10.10.11.5:80")
		contains(t, in.say("10.10.11.5:80", get("/1", "10.10.11.5")), "hello")
		contains(t, in.say("203.0.113.1:80", get("/2", "a.test"), get("/3", "a.test"), get("/4", "a.test")),
			"hello a.test/3", "403 Forbidden", "Postern-Reason: limit_exceeded", "Postern-Rule: limits.requests_per_minute")
		equal(t, "requests at the server", seen.String(), "10.10.11.5/1\na.test/2\na.test/3\n")
	})
}

func TestUploadPastItsBudgetGetsA403(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	ended := make(chan error, 2)
	check(t, l.ServeHTTP("203.0.113.1:80", func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		ended <- err
	}))
	l.run(`for i in 1 2 3; do head -c 6000 /dev/zero | curl -s -o /dev/null -w '%{http_code} ' --data-binary @- a.test; done`, l.policy(`
		allow "web" { domains = ["a.test"] }
		limits { bytes_out = "10KB" }`)).exits(6, "200 403 000")
	equal(t, "the first body", <-ended, nil)
	equal(t, "the second body broke off", <-ended != nil, true)
}

func TestExceededLimitKills(t *testing.T) {
	l := newLab(t)
	server := l.tally("10.10.11.5:9")
	const policy = `
		allow "lab" { cidrs = ["10.10.11.5"] }
		limits {
		  bytes_out   = "100KB"
		  on_exceeded = "kill"
		}
	`
	const script = `exec 3<>/dev/tcp/10.10.11.5/9; head -c 1 <&3; head -c 1000000 /dev/zero >&3; cat <&3; echo survived`
	l.run(script, l.policy(policy+`kill_switch { dry_run = true }`)).exits(0, "survived", "would have killed")
	l.run(script, l.policy(policy)).exits(122, "killed by limits.bytes_out")
	if got := server.settled(t); got == 0 || got > 200_000 {
		t.Errorf("%d bytes arrived in two runs", got)
	}
}

func TestReloadAndReleaseKeepWhatWasSpent(t *testing.T) {
	s := newSegment(t)
	m := s.machine(1, 1)
	const lab = `allow "lab" { cidrs = ["10.10.11.0/24"] }` + "\n"
	limit := func(size string) {
		s.policy(lab + "limits {\nbytes_out = " + size + "\non_exceeded = \"kill\"\n}")
		s.ctl("reload").exits(0)
	}
	s.serve(lab)
	s.echoes("10.10.11.5:7")
	old := m.tcp("10.10.11.5:7")
	alive(t, old)
	limit("20")
	eventually(t, func() bool { return !works(old, time.Second) }, func() string { return "a flow from before the limit escapes it" })
	s.awaitRecord("verdict=kill rule=limits.bytes_out")

	s.ctl("release " + m.ipv4).exits(0)
	server := s.tally("10.10.11.6:9")
	equal(t, "a flow after the release", m.greeted("10.10.11.6:9"), nil)
	limit("25")
	s.ctl("release " + m.ipv4).exits(0)
	m.upload("10.10.11.6:9", 1, 4)
	m.upload("10.10.11.6:9", 1, 4)
	equal(t, "bytes within the raised limit", server.settled(t), 4)
}

func encoded(random *rand.ChaCha8, size int) string {
	data := make([]byte, size)
	_, _ = random.Read(data)
	return strings.ToLower(base32.StdEncoding.EncodeToString(data))
}

func TestTunnelUnderAnAllowedDomainIsStopped(t *testing.T) {
	eachMode(t, `
		allow "cdn" { domains = ["*.a.test", "*.b.test"] }
		dns {
		  zone "lab.internal" { upstreams = ["198.51.100.53"] }
		}`, func(t *testing.T, l *lab, in *inside) {
		l.Resolver.Set("www.a.test. 0 A 203.0.113.1", "www.b.test. A 203.0.113.2")
		in.resolves("www.a.test", dns.TypeA, "NOERROR 203.0.113.1")
		random := rand.NewChaCha8([32]byte{})
		for _, domain := range []string{".a.test", ".lab.internal"} {
			before := len(l.Resolver.Names())
			for range 100 {
				in.lookup(encoded(random, 35)+domain, dns.TypeTXT)
			}
			equal(t, "names of 56 letters that left under "+domain, len(l.Resolver.Names())-before, 4096/56)
		}
		l.awaitRecord("kind=dns verdict=deny reason=dns_tunnelling rule=dns.tunnelling")
		in.resolves("www.a.test", dns.TypeA, "NOERROR 203.0.113.1")
		in.resolves("www.b.test", dns.TypeA, "NOERROR 203.0.113.2")
	})
}

func TestTunnelThroughTheExplicitProxyKills(t *testing.T) {
	l := newLab(t)
	l.run(`for name in firstsecretlabel anothersuchthing; do curl -s -x $POSTERN_PROXY $name.a.test; done`, l.policy(`
		allow "cdn" { domains = ["*.a.test"] }
		kill_switch { on_outbound_dns = true }
		dns {
		  tunnelling { max_bytes = 20 }
		}`)).exits(122, "dns_tunnelling")
	l.asked("firstsecretlabel.a.test")
}
