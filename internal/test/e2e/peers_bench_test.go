package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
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
	parser := a.subject(3125, floorProgram, "parse", "127.0.0.1:3125", a.base+"/parser.log")
	totals := a.compare("request", a.through("postern", p, toPostern+"requests"), a.through("squid", a.squid(), toSquid+"requests"),
		a.floorProxy("requests"), a.through("parser", parser, "-proxy 127.0.0.1:3125 requests"), a.baseProxy("requests"))
	p.stop()
	a.loggedAll("kind=http verdict=allow", totals)
}

// BenchmarkTunnels has 32 clients each open a tunnel, send a ClientHello, read the answer and close.
func BenchmarkTunnels(b *testing.B) {
	a := newArena(b)
	p := a.posternProxy()
	totals := a.compare("tunnel", a.through("postern", p, toPostern+"tunnels"), a.through("squid", a.squid(), toSquid+"tunnels"),
		a.floorProxy("tunnels"), a.baseProxy("tunnels"))
	p.stop()
	a.loggedAll("kind=flow reason=closed", totals)
}

// BenchmarkTransparentFlows does the same under postern run, with no proxy settings.
func BenchmarkTransparentFlows(b *testing.B) {
	a := newArena(b)
	a.compare("tunnel", a.wrapped(postern, "tunnels"), a.through("squid", a.squid(), toSquid+"tunnels"),
		a.under("tunnels", floorProgram, "gate", a.base+"/floor.log"), a.wrapped(base, "tunnels"))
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
	a.compare("MiB", a.wrapped(postern, "-names 1 bulk"), a.through("none", nil, "-names 1 bulk"), a.wrapped(base, "-names 1 bulk"))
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
