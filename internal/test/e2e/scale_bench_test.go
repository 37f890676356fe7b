package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// tenfold compares the supervisor's CPU time and peak size at ten times n with those at n.
// work returns the supervisor when it has done all that is counted.
func tenfold(b *testing.B, n int, work func(n int) *process) {
	var times, sizes, peaks []float64
	for b.Loop() {
		var cpu, peak [2]float64
		for i, size := range []int{n, 10 * n} {
			p := work(size)
			peak[i] = p.lab.memory(p.Process.Pid, "VmHWM")
			p.stop()
			cpu[i] = (p.ProcessState.UserTime() + p.ProcessState.SystemTime()).Seconds()
		}
		times, sizes, peaks = append(times, cpu[1]/cpu[0]), append(sizes, peak[1]/peak[0]), append(peaks, peak[1])
	}
	reportRatio(b, "time", times)
	reportRatio(b, "memory", sizes)
	b.ReportMetric(median(peaks), "peak-MiB")
}

// BenchmarkTenfoldClients gives each of 20, or 200, a lookup, five forwarded flows and five relayed ones.
func BenchmarkTenfoldClients(b *testing.B) {
	s := newSegment(b)
	s.ordinaryWorld()
	for _, address := range []string{"10.10.11.5:7", "203.0.113.1:7"} {
		go func(ended chan error) {
			for range ended { //nolint:revive // nobody needs to know
			}
		}(s.echoes(address))
	}
	var machines []*machine
	for n := 1; n <= 200; n++ {
		machines = append(machines, s.machine(n, n))
	}
	var open []net.Conn
	tenfold(b, 20, func(n int) *process {
		for _, conn := range open {
			_ = conn.Close()
		}
		p := s.serve(gatewayPolicy)
		for _, m := range machines[:n] {
			m.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
			for range 5 {
				open = append(open, m.tcp("10.10.11.5:7"), m.tcp("203.0.113.1:7"))
				alive(b, open[len(open)-2:]...)
			}
		}
		return p
	})
}

// BenchmarkTenfoldFlows opens 500 tunnels, or 5,000.
func BenchmarkTenfoldFlows(b *testing.B) {
	a := newArena(b)
	tenfold(b, 500, func(n int) *process {
		p := a.posternProxy()
		l := a.prepare(nil, fmt.Sprint(toPostern, "-names 100 -connections ", n, " idle"))
		l.do(nil)
		l.finish()
		return p
	})
}

// BenchmarkTenfoldRules starts a proxy with 10,000 rules, or 100,000.
func BenchmarkTenfoldRules(b *testing.B) {
	l := newLab(b)
	tenfold(b, 10_000, func(n int) *process {
		var policy strings.Builder
		for i := range n / 2 {
			fmt.Fprintf(&policy, "allow \"n%d\" { domains = [\"n%[1]d.example.com\"] }\n", i)
			fmt.Fprintf(&policy, "allow \"a%d\" { cidrs = [\"10.%d.%d.0/24\"] }\n", i, i/256, i%256)
		}
		return l.serveWith(l.policy(policy.String()), "--listen-proxy=127.0.0.1:3128")
	})
}

// BenchmarkKill times from the sending of a forbidden lookup to the last byte that the far side
// gets of a flow that sends all the while. So the way to the verdict is counted too.
func BenchmarkKill(b *testing.B) {
	const killsPerLoop = 40
	const policy = `
		allow "name" {
		  domains = ["a.test"]
		  ports   = [9]
		}
		allow "lab" { cidrs = ["10.10.11.0/24"] }
		kill "leak" { domains = ["evil.test"] }`
	query, err := new(dns.Msg).SetQuestion("evil.test.", dns.TypeA).Pack()
	check(b, err)
	for mode, address := range map[string]string{"run": "203.0.113.1:9", "relayed": "203.0.113.1:9", "forwarded": "10.10.11.5:9"} {
		b.Run(mode, func(b *testing.B) {
			s := newSegment(b)
			s.prepareToMeasure()
			s.Resolver.Set("a.test. A 203.0.113.1")
			lastByte := make(chan time.Time, 1)
			check(b, s.ServeTCP(address, func(conn *net.TCPConn) {
				var last time.Time
				for buffer := make([]byte, 1<<16); ; last = time.Now() {
					if n, _ := conn.Read(buffer); n == 0 {
						break
					}
				}
				lastByte <- last
			}))
			in := s.machine(1, 1).inside
			if mode != "run" {
				s.serve(policy)
			}
			var times []time.Duration
			for i := 0; i%killsPerLoop > 0 || b.Loop(); i++ {
				if mode == "run" {
					in = s.enter(s.policy(policy))
					in.resolver = gateResolver
				}
				in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
				flow := in.tcp(address)
				resolver, err := in.dial(unix.SOCK_DGRAM, in.resolver)
				check(b, err)
				go func() {
					for _, err := flow.Write(nil); err == nil; _, err = flow.Write(make([]byte, 1024)) {
						_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
					}
				}()
				time.Sleep(20 * time.Millisecond) // how long the flow streams before the kill
				sent := time.Now()
				_, _ = resolver.Write(query)
				select {
				case last := <-lastByte:
					times = append(times, max(0, last.Sub(sent)))
				case <-time.After(patience / 9):
					b.Fatal("the flow outlived the kill")
				}
				if _ = flow.Close(); mode == "run" {
					in.leave().exits(122)
				} else {
					s.ctl("release 10.77.1.1").exits(0)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentile(times, 50), "p50-ms")
			b.ReportMetric(percentile(times, 99), "p99-ms")
		})
	}
}
