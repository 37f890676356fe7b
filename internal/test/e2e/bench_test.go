package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const benchPolicy = `
	allow "web" { domains = ["a.test", "*.a.test"] }
	allow "lab" { cidrs = ["10.10.11.0/24"] }
	kill_switch { on_outbound_dns = true }`

func percentile(times []time.Duration, p int) float64 {
	return float64(slices.Sorted(slices.Values(times))[(len(times)-1)*p/100]) / float64(time.Millisecond)
}

// BenchmarkStartUp alternates `postern run -- true` with `srt true`, from start to exit.
func BenchmarkStartUp(b *testing.B) {
	a := newArena(b)
	l := a.lab
	l.before = nil
	// The ordinary user may have no way into the folder where the peer is installed.
	if output, err := exec.Command("cp", "-a", os.Getenv("POSTERN_BENCH_PEERS")+"/node_modules", l.home).CombinedOutput(); err != nil {
		b.Fatalf("run make bench, which installs the peer: %s", output)
	}
	l.write("../.srt-settings.json", `{"network": {"allowedDomains": [`+strings.TrimSuffix(a.each("%q,"), ",")+`], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`)
	check(b, os.Mkdir(l.home+"/tmp", 0o700))
	l.env = append(l.env, "TMPDIR="+l.home+"/tmp")
	policy := a.sitesPolicy()
	timed := func(args ...string) time.Duration {
		command := l.command(args...)
		start := time.Now()
		l.start(command).wait().exits(0)
		return time.Since(start)
	}
	l.bare("git init -q").exits(0)
	l.env = append(l.env, "ANTHROPIC_API_KEY="+apiToken)
	var ours, theirs, floor, bare, preset, earlier, ourselves []time.Duration
	for b.Loop() {
		for range 3 {
			ours = append(ours, timed(postern, "run", policy, "--", "true"))
			floor = append(floor, timed(floorProgram, "gate", os.DevNull, "true"))
			for range 3 {
				bare, preset = append(bare, timed(postern, "run", "--", "true")), append(preset, timed(postern, "run", "--preset=claude-code", "--", "true"))
				if hasBase() {
					earlier, ourselves = append(earlier, timed(base, "run", policy, "--", "true")), append(ourselves, timed(postern, "run", policy, "--", "true"))
				}
			}
			theirs = append(theirs, timed(l.home+"/node_modules/.bin/srt", "true"))
		}
	}
	b.ReportMetric(percentile(ours, 50), "postern-ms")
	b.ReportMetric(percentile(ours, 90), "postern-p90-ms")
	b.ReportMetric(percentile(theirs, 50), "srt-ms")
	reportRatio(b, "srt", ratios(ours, theirs))
	reportRatio(b, "floor", ratios(ours, floor))
	b.ReportMetric(median(ratios(preset, bare)), "preset-x-none")
	if hasBase() {
		reportRatio(b, "base", ratios(ourselves, earlier))
	}
}

// BenchmarkIdleMemory reads the resident size of a supervisor, and of its init, a second after one request.
func BenchmarkIdleMemory(b *testing.B) {
	l := newLab(b)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("203.0.113.1:80")
	resident := func(pid int) float64 { return l.memory(pid, "VmRSS") }
	var supervisor, init float64
	for b.Loop() {
		p := l.start(l.wrap([]string{l.policy(benchPolicy)}, "sh", "-c", "curl -s a.test; sleep 2"))
		p.await("hello")
		time.Sleep(time.Second)
		supervisor, init = max(supervisor, resident(p.Process.Pid)), max(init, resident(children(p.Process.Pid)[0]))
		p.wait().exits(0)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(supervisor, "supervisor-MiB")
	b.ReportMetric(init, "init-MiB")
}

// BenchmarkForwarding sends one bulk flow through a gateway with 10,000 CIDRs, in
// turn with one through a twin that only routes, and one that also tracks connections.
func BenchmarkForwarding(b *testing.B) {
	cidrs := []string{`"10.10.11.0/24"`}
	for i := range 9999 {
		cidrs = append(cidrs, fmt.Sprintf(`"172.16.%d.%d/30"`, i/64, i%64*4))
	}
	var machines [3]*machine
	for i := range machines {
		s := newSegment(b)
		if s.CloseTap(); i == 0 {
			s.prepareToMeasure()
		}
		machines[i] = s.machine(1, 1)
		check(b, s.ServeTCP("10.10.11.5:9", func(conn *net.TCPConn) {
			for buffer := make([]byte, 1<<20); ; {
				if _, err := conn.Read(buffer); err != nil {
					return
				}
			}
		}))
		if i == 0 {
			s.serve(`allow "lab" { cidrs = [` + strings.Join(cidrs, ",") + "] }")
		} else {
			s.bare("echo 1 > /proc/sys/net/ipv4/ip_forward").exits(0)
		}
		if i == 2 {
			s.bare(`/usr/sbin/iptables -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT`).exits(0)
		}
	}
	block := make([]byte, 1<<20)
	var times [3][]time.Duration
	const mebibytes = 512
	for b.Loop() {
		for turn := range 4 * len(machines) { // short turns see the same machine
			i, m := turn%len(machines), machines[turn%len(machines)]
			conn, start := m.tcp("10.10.11.5:9"), time.Now()
			for range mebibytes {
				_, err := conn.Write(block)
				check(b, err)
			}
			check(b, conn.CloseWrite())
			_, _ = conn.Read(block)
			times[i] = append(times[i], time.Since(start))
		}
	}
	gigabits := func(times []time.Duration) float64 { return mebibytes * (1 << 20) * 8 / 1e6 / percentile(times, 50) }
	b.ReportMetric(gigabits(times[0]), "postern-Gbit/s")
	b.ReportMetric(gigabits(times[1]), "routing-Gbit/s")
	reportRatio(b, "routing", ratios(times[1], times[0]))
	reportRatio(b, "floor", ratios(times[2], times[0]))
}

// BenchmarkTwoHundredClients gives each client a lookup, five forwarded flows and
// five relayed ones, and times how long a reload takes to reset one of each.
func BenchmarkTwoHundredClients(b *testing.B) {
	s := newSegment(b)
	s.ordinaryWorld()
	ended := s.echoes("10.10.11.5:7", "203.0.113.1:7", "10.10.11.6:7", "[2001:db8:1::1]:7")
	p := s.serve(gatewayPolicy)
	var m *machine
	for n := 1; n <= 200; n++ {
		m = s.machine(n, n)
		m.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		for range 5 {
			alive(b, m.tcp("10.10.11.5:7"), m.tcp("203.0.113.1:7"))
		}
	}
	m.resolves("a.test", dns.TypeAAAA, "NOERROR 2001:db8:1::1")
	var times []time.Duration
	for b.Loop() {
		forwarded, relayed := m.tcp("10.10.11.6:7"), m.tcp("[2001:db8:1::1]:7")
		alive(b, forwarded, relayed)
		s.policy(gatewayPolicy + `deny "x" { cidrs = ["10.10.11.6", "2001:db8:1::1"] }`)
		start := time.Now()
		check(b, p.Process.Signal(syscall.SIGHUP))
		wasReset(b, forwarded, relayed)
		serversWereReset(b, ended, 2)
		times = append(times, time.Since(start))
		s.policy(gatewayPolicy)
		s.ctl("reload").exits(0)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.memory(p.Process.Pid, "VmHWM"), "peak-MiB")
	b.ReportMetric(percentile(times, 50), "reload-ms")
	b.ReportMetric(percentile(times, 100), "reload-max-ms")
}

func (l *lab) memory(pid int, field string) (mebibytes float64) {
	_, rest, _ := strings.Cut(l.read(fmt.Sprintf("/proc/%d/status", pid)), field+":")
	_, err := fmt.Sscan(rest, &mebibytes)
	check(l.t, err)
	return mebibytes / 1024
}
