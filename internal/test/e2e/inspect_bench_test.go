package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// squidSettings makes the same checks as readOnlyDocs, with the CA of postern. It caches nothing.
const squidSettings = `
http_port 127.0.0.1:3129 ssl-bump tls-cert=WORK/bump.pem generate-host-certificates=on
sslcrtd_program /usr/lib/squid/security_file_certgen
sslcrtd_children 1 startup=1
tls_outgoing_options cafile=WORK/ca.pem
acl first at_step SslBump1
ssl_bump peek first
ssl_bump bump all
acl site dstdomain a.test
acl reading method GET
acl docs urlpath_regex ^/docs/
acl private urlpath_regex ^/docs/private/
http_access deny private
http_access allow site CONNECT
http_access allow site reading docs
http_access deny all
cache deny all
access_log stdio:WORK/access.log
cache_log WORK/cache.log
pid_filename none
pinger_enable off
visible_hostname lab
`

// BenchmarkInspectedRequests sends keep-alive HTTP/1.1 requests for 1 KiB through serve and through Squid in turn.
func BenchmarkInspectedRequests(b *testing.B) {
	const clients, requests = 8, 1500
	l := newLab(b)
	l.prepareToMeasure()
	policy, page := l.inspecting(readOnlyDocs), []byte(strings.Repeat("page", 256))
	l.site(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) }, "203.0.113.1:443")
	postern := l.serveWith(policy, "--listen-proxy=127.0.0.1:3128")
	l.write("bump.pem", l.read(l.base+"/state/ca.key"))
	l.before = func() error { return unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, "") }
	squid := l.start(l.command("/usr/sbin/squid", "-N", "-f", l.write("squid.conf", strings.ReplaceAll(squidSettings, "WORK", l.work))))
	eventually(b, func() bool { return strings.Contains(l.read("cache.log"), "Accepting") }, func() string { return squid.stderr.String() + l.read("cache.log") })

	floor := l.start(l.command(floorProgram, "inspect", "127.0.0.1:3130", "floor.log", "ca.pem"))

	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "a.test"}
	config.RootCAs.AppendCertsFromPEM([]byte(l.read("bump.pem") + l.read("ca.pem")))
	load := func(conn net.Conn) error {
		defer conn.Close()
		fmt.Fprint(conn, "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n")
		if _, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil { //nolint:bodyclose // the body is the tunnel
			return err
		}
		conn = tls.Client(conn, config)
		replies := bufio.NewReader(conn)
		for i := range requests { // paths differ, or postern would fold its records
			fmt.Fprintf(conn, "GET /docs/%p/%d HTTP/1.1\r\nHost: a.test\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n", conn, i)
			reply, err := http.ReadResponse(replies, nil)
			if err != nil {
				return err
			}
			n, _ := io.Copy(io.Discard, reply.Body)
			if _ = reply.Body.Close(); reply.StatusCode != http.StatusOK || n != int64(len(page)) {
				return fmt.Errorf("%s, with %d bytes", reply.Status, n)
			}
		}
		return nil
	}
	proxies, host := []*process{postern, squid, floor}, inside{process: postern, network: l.Host.Socket}
	var times [3][]time.Duration
	var cpu [3]time.Duration
	for b.Loop() {
		for i, proxy := range proxies {
			var all errgroup.Group
			start, used := time.Now(), proxy.cpuTime()
			for range clients {
				conn := host.tcp(fmt.Sprint("127.0.0.1:", 3128+i))
				all.Go(func() error { return load(conn) })
			}
			check(b, all.Wait())
			times[i], cpu[i] = append(times[i], time.Since(start)), cpu[i]+proxy.cpuTime()-used
		}
	}
	total := clients * requests * b.N
	postern.stop()
	equal(b, "requests in postern's log", l.count("kind=http verdict=allow"), total)
	equal(b, "Squid logged its requests", strings.Count(l.read("access.log"), "GET https://a.test/docs/") > total*9/10, true)
	for i, name := range []string{"postern", "squid", "stdlib"} {
		b.ReportMetric(clients*requests*1000/percentile(times[i], 50), name+"-req/s")
		b.ReportMetric(float64(cpu[i].Microseconds())/float64(total), name+"-cpu-µs/req")
	}
	reportRatio(b, "squid", ratios(times[1], times[0]))
	reportRatio(b, "stdlib", ratios(times[2], times[0]))
}

// BenchmarkInspectedUpload reports how far a supervisor's peak size during an upload of 1 GiB
// lies above its size before any request. It is one upload, whatever the count asked for.
func BenchmarkInspectedUpload(b *testing.B) {
	for _, version := range []string{"http1.1", "http2"} {
		b.Run(version, func(b *testing.B) {
			l := newLab(b)
			l.env = append(l.env, "API_TOKEN="+apiToken)
			policy := l.inspecting(apiSecret)
			l.site(func(w http.ResponseWriter, r *http.Request) {
				n, _ := io.Copy(io.Discard, r.Body)
				fmt.Fprintln(w, "got", n)
			}, "203.0.113.1:443")
			command := l.wrap([]string{policy}, "sh", "-c", "echo ready; read go; head -c 1G /dev/urandom | curl -sS --"+version+" -T - https://a.test; echo done; read go")
			proceed, err := command.StdinPipe()
			check(b, err)
			p := l.start(command)
			p.await("ready")
			before, used := l.memory(p.Process.Pid, "VmRSS"), p.cpuTime()
			fmt.Fprintln(proceed)
			poll(b, 50*time.Millisecond, 4*patience, func() bool { return strings.Contains(p.stdout.String(), "done") }, p.String)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(l.memory(p.Process.Pid, "VmHWM")-before, "added-MiB")
			b.ReportMetric((p.cpuTime() - used).Seconds(), "cpu-s/GiB")
			fmt.Fprintln(proceed)
			p.wait().exits(0, fmt.Sprint("got ", 1<<30))
		})
	}
}
