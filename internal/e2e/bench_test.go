package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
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
	l := newLab(b)
	// The ordinary user may have no way into the folder where the peer is installed.
	if output, err := exec.Command("cp", "-a", os.Getenv("POSTERN_BENCH_PEERS")+"/node_modules", l.home).CombinedOutput(); err != nil {
		b.Fatalf("run make bench, which installs the peer: %s", output)
	}
	l.write("../.srt-settings.json", `{"network": {"allowedDomains": ["a.test", "*.a.test"], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`)
	check(b, os.Mkdir(l.home+"/tmp", 0o700))
	l.env = append(l.env, "TMPDIR="+l.home+"/tmp")
	policy := l.policy(benchPolicy)
	timed := func(args ...string) time.Duration {
		command := l.command(args...)
		start := time.Now()
		l.start(command).wait().exits(0)
		return time.Since(start)
	}
	var ours, theirs []time.Duration
	for b.Loop() {
		ours = append(ours, timed(postern, "run", policy, "--", "true"))
		theirs = append(theirs, timed(l.home+"/node_modules/.bin/srt", "true"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentile(ours, 50), "postern-ms")
	b.ReportMetric(percentile(ours, 90), "postern-p90-ms")
	b.ReportMetric(percentile(theirs, 50), "srt-ms")
	b.ReportMetric(percentile(ours, 50)/percentile(theirs, 50), "x-srt")
}

// BenchmarkIdleMemory reads the resident size of a supervisor, and of its init, a second after one request.
func BenchmarkIdleMemory(b *testing.B) {
	l := newLab(b)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("203.0.113.1:80")
	resident := func(pid int) float64 {
		_, rest, _ := strings.Cut(l.read(fmt.Sprintf("/proc/%d/status", pid)), "VmRSS:")
		var kibibytes float64
		_, err := fmt.Sscan(rest, &kibibytes)
		check(b, err)
		return kibibytes / 1024
	}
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
