package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"postern/internal/lab/testlab"
)

const (
	toPostern = "-proxy 127.0.0.1:3128 "
	toSquid   = "-proxy 127.0.0.1:3129 "
)

func (a *arena) squid() *process {
	return a.subject(3129, "/usr/sbin/squid", "-N", "-f", a.settings("squid.conf", `
http_port 127.0.0.1:3129
acl sites dstdomain -n "WORK/sites.txt"
acl web port 80 443
http_access allow sites web
http_access deny all
cache deny all
cache_mem 0
ipcache_size 4096
max_filedescriptors 16384
access_log stdio:WORK/access.log
cache_log WORK/cache.log
pid_filename none
pinger_enable off
visible_hostname lab
`))
}

// loggedAll checks that neither side won by leaving records out. Squid may still hold its last ones.
func (a *arena) loggedAll(fields string, totals []int) {
	equal(a.b, "operations in postern's log", a.count(fields), totals[0])
	equal(a.b, "Squid logged its operations", strings.Count(a.read("access.log"), "\n") > totals[1]*9/10, true)
}

// BenchmarkRequests asks for 1 KiB over 32 keep-alive connections.
func BenchmarkRequests(b *testing.B) {
	a := newArena(b)
	p := a.posternProxy()
	totals := a.compare("request", a.through("postern", p, toPostern+"requests"), a.through("squid", a.squid(), toSquid+"requests"), a.through("none", nil, "requests"))
	p.stop()
	a.loggedAll("kind=http verdict=allow", totals)
}

// BenchmarkTunnels has 32 clients each open a tunnel, send a ClientHello, read the answer and close.
func BenchmarkTunnels(b *testing.B) {
	a := newArena(b)
	p := a.posternProxy()
	totals := a.compare("tunnel", a.through("postern", p, toPostern+"tunnels"), a.through("squid", a.squid(), toSquid+"tunnels"), a.through("none", nil, "tunnels"))
	p.stop()
	a.loggedAll("kind=flow reason=closed", totals)
}

// BenchmarkTransparentFlows does the same under postern run, with no proxy settings.
func BenchmarkTransparentFlows(b *testing.B) {
	a := newArena(b)
	a.compare("tunnel", a.wrapped("tunnels"), a.through("squid", a.squid(), toSquid+"tunnels"))
}

// BenchmarkBulkTunnel sends as much as it can through one tunnel.
func BenchmarkBulkTunnel(b *testing.B) {
	a := newArena(b)
	haproxy := a.subject(3130, "/usr/sbin/haproxy", "-db", "-f", a.settings("haproxy.cfg", `
global
	maxconn 100
	log stdout format raw daemon
listen sites
	bind 127.0.0.1:3130
	mode tcp
	log global
	option tcplog
	option splice-request
	option splice-response
	timeout client 1m
	timeout server 1m
	timeout connect 5s
	tcp-request inspect-delay 5s
	tcp-request content accept if { req.ssl_sni -f WORK/sites.txt }
	tcp-request content reject
	server origin 203.0.113.1:443
`))
	a.compare("MiB", a.through("postern", a.posternProxy(), toPostern+"bulk"), a.through("haproxy", haproxy, "-relay 127.0.0.1:3130 bulk"))
}

// BenchmarkBulkUnderRun sends one flow from a wrapped command, and from a bare one.
func BenchmarkBulkUnderRun(b *testing.B) {
	a := newArena(b)
	a.compare("MiB", a.wrapped("-names 1 bulk"), a.through("none", nil, "-names 1 bulk"))
}

// BenchmarkLookups has dnsperf ask for the 1,000 names, which each resolver has cached.
func BenchmarkLookups(b *testing.B) {
	a := newArena(b)
	queries := a.write("queries.txt", a.each("%s A\n"))
	asked := func(name string, port int, subject *process) contender {
		return contender{name, func() (t turn) {
			used := subject.cpuTime()
			report := a.bare(fmt.Sprintf("taskset -c %s dnsperf -s 127.0.0.1 -p %d -d %s -l 1 -c 4 -q 64", loadCore, port, queries)).exits(0).stdout.String()
			for label, value := range map[string]*float64{"NOERROR": &t.operations, "Run time (s):": &t.seconds} {
				_, rest, _ := strings.Cut(report, label)
				if _, err := fmt.Sscan(rest, value); err != nil {
					b.Fatal(report)
				}
			}
			t.cpu = subject.cpuTime() - used
			return t
		}}
	}
	unbound := func(name string, port int, logs string) contender {
		return asked(name, port, a.subject(port, "/usr/sbin/unbound", "-d", "-c", a.settings(name+".conf", fmt.Sprintf(`
forward-zone:
	name: "."
	forward-addr: %s
server:
	interface: 127.0.0.1@%d
	logfile: WORK/%s.log
	log-queries: %s
	use-syslog: no
	username: ""
	chroot: ""
	directory: WORK
	pidfile: ""
	module-config: iterator
	local-zone: "." refuse
`, testlab.ResolverAddress, port, name, logs)+a.each("\tlocal-zone: %q transparent\n"))))
	}
	dnsmasq := a.subject(5302, "/usr/sbin/dnsmasq", "-k", "-C", a.settings("dnsmasq.conf",
		"port=5302\nlisten-address=127.0.0.1\nbind-interfaces\nno-resolv\nno-hosts\npid-file=\nuser=tester\ncache-size=4096\nlog-queries\nlog-facility=WORK/dnsmasq.log\n"+
			a.each("server=/%s/"+testlab.ResolverAddress+"\n")))
	p := a.posternProxy()
	totals := a.compare("lookup", asked("postern", 5300, p), unbound("unbound", 5301, "yes"), asked("dnsmasq", 5302, dnsmasq), unbound("unlogged-unbound", 5303, "no"))
	p.stop()
	equal(b, "lookups in postern's log", a.count("kind=dns verdict=allow"), totals[0])
}

// BenchmarkIdleTunnels reads what 5,000 tunnels add to a new proxy, once they have been idle for eleven seconds.
func BenchmarkIdleTunnels(b *testing.B) {
	const tunnels = 5000
	a := newArena(b)
	var sizes [2][]float64
	var descriptors [2]float64
	for b.Loop() {
		for i, p := range []*process{a.posternProxy(), a.squid()} {
			l := a.prepare(nil, fmt.Sprint([]string{toPostern, toSquid}[i], "-connections ", tunnels, " idle"))
			size, files := a.memory(p.Process.Pid, "VmRSS"), p.openFiles()
			l.do(nil)
			time.Sleep([]time.Duration{11 * time.Second, time.Second}[i]) // Squid has no later step
			sizes[i] = append(sizes[i], (a.memory(p.Process.Pid, "VmRSS")-size)*1024/tunnels)
			descriptors[i] = max(descriptors[i], float64(p.openFiles()-files)/tunnels)
			l.finish()
			_, _ = p.Process.Kill(), p.Wait()
		}
	}
	reportRatio(b, "squid", ratios(sizes[0], sizes[1]))
	for i, name := range []string{"postern", "squid"} {
		b.ReportMetric(median(sizes[i]), name+"-KiB/tunnel")
		b.ReportMetric(descriptors[i], name+"-descriptors/tunnel")
	}
}
