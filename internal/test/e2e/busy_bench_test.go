package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// BenchmarkBusyNeighbour times one client's requests while another is quiet, and then while it works as hard as it can.
// The two do not take turns, since the gateway is still clearing up long after a flood.
func BenchmarkBusyNeighbour(b *testing.B) {
	const flood = `python3 -c 'from socket import *
print("begun", flush=True)
while True:
    s = socket(AF_INET, SOCK_DGRAM); s.sendto(b"x", ("203.0.113.2", %d)); s.close()'`
	for _, c := range [][2]string{
		{"refused-datagrams", fmt.Sprintf(flood, 8)},
		{"short-exchanges", fmt.Sprintf(flood, 7)},
		{"scan", "bash -c 'echo begun; exec nmap -n -Pn -sS -p 1-65535 --min-rate 20000 10.10.11.90-99'"},
	} {
		b.Run(c[0], func(b *testing.B) {
			s := newSegment(b)
			s.prepareToMeasure()
			s.echoes("203.0.113.1:7")
			s.echoUDP("203.0.113.2:7")
			s.silence("10.10.11.64/26")
			records := []string{"a.test. A 203.0.113.1"}
			for n := range 1800 {
				records = append(records, fmt.Sprintf("n%d.a.test. A 203.0.113.2", n))
			}
			s.Resolver.Set(records...)
			busy, other := s.machine(1, 1), s.machine(2, 2)
			s.serve(relayedUDP + `
				allow "lab" { cidrs = ["10.10.11.0/24"] }
				dns {
				  tunnelling { action = "off" }
				}`)
			for n := range 1800 {
				busy.resolves(fmt.Sprintf("n%d.a.test", n), dns.TypeA, "NOERROR 203.0.113.2")
			}
			requests := func() (times []time.Duration) {
				for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(time.Millisecond) {
					start := time.Now()
					other.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
					conn, err := other.network.Dial(b.Context(), unix.SOCK_STREAM, 0, netip.MustParseAddrPort("203.0.113.1:7"))
					check(b, err)
					alive(b, conn)
					times = append(times, time.Since(start))
					check(b, conn.Close())
				}
				return times
			}
			var quiet, loud []time.Duration
			for range 3 {
				quiet = append(quiet, requests()...)
			}
			for b.Loop() {
				// The busy client stands for another machine, so it gets only the processor time that nobody else wants.
				l := *s.lab
				l.before = func() error { return unix.Setns(busy.thread.Descriptor(), unix.CLONE_NEWNET) }
				p := l.start(l.command("bash", "-c", "exec nice -n 19 "+c[1]))
				p.await("begun\n")
				loud = append(loud, requests()...)
				check(b, p.Process.Kill())
				p.wait()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentile(quiet, 99), "quiet-p99-ms")
			b.ReportMetric(percentile(loud, 99)/percentile(quiet, 99), "x-quiet")
			b.ReportMetric(float64(s.count("session="+busy.mac+" kind=flow"))/float64(2*b.N), "busy-records/s")
		})
	}
}
