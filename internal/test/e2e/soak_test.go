//go:build soak

package e2e

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long TestSoak lasts")

const (
	roundsPerSecond = 25
	roundsPerReload = 5 * roundsPerSecond
)

// gauge is something that must not grow by more than a share of itself and a little more.
type gauge struct {
	name         string
	read         func() float64
	share, slack float64
	samples      []float64
}

func figure(t *testing.T, text, label string) float64 {
	found := regexp.MustCompile(`(?m)^` + label + `\s+(\S+)`).FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("no %s in %s", label, text)
	}
	n, err := strconv.ParseFloat(found[1], 64)
	check(t, err)
	return n
}

func (r *rig) gauges(t *testing.T) []*gauge {
	list := []*gauge{
		{name: "descriptors", slack: 20, read: func() float64 { return float64(r.descriptors()) }},
		{name: "resident MiB", share: 0.1, read: func() float64 {
			return figure(t, r.read(fmt.Sprintf("/proc/%d/status", r.supervisor.Process.Pid)), "VmRSS:") / 1024
		}},
	}
	if r.mode == "serve" { // run has no metrics
		host := &inside{process: r.supervisor, network: r.Host.Socket}
		metric := func(name string) float64 {
			return figure(t, host.say("127.0.0.1:9090", "GET /metrics HTTP/1.0\r\n\r\n"), name)
		}
		list = append(list,
			&gauge{name: "goroutines", slack: 20, read: func() float64 { return metric("postern_goroutines") }},
			&gauge{name: "live heap MiB", share: 0.05, read: func() float64 { return metric("postern_heap_bytes") / (1 << 20) }})
	}
	return list
}

// round is one of each thing that clients do, well or badly. It is refused four times.
func (r *rig) round(t *testing.T, n int, clientHello string) {
	in, name := r.client(1+n%2), fmt.Sprint("n", n%100, ".a.test")
	in.resolves(name, dns.TypeA, "NOERROR 203.0.113.1")
	equal(t, "a relayed echo", in.say("203.0.113.1:7", "\x00echo"), "\x00echo")
	equal(t, "an echo by address", len(in.say("10.10.11.5:7", strings.Repeat("x", 20_000))), 20_000)
	contains(t, in.say("203.0.113.1:80", get("/", name)), "hello")
	equal(t, "TLS", in.say("203.0.113.1:443", clientHello), clientHello)
	contains(t, in.say(r.proxy(), connect(name+":7")+"\x00echo"), "\x00echo")
	aborted := in.tcp("203.0.113.1:7")
	_, _ = aborted.SetLinger(0), aborted.Close()

	in.resolves(fmt.Sprint("n", n, ".evil.test"), dns.TypeA, "NXDOMAIN")
	contains(t, in.say("203.0.113.1:80", get("/", "evil.test")), "403")
	knock(in, "10.10.0.9:9")
	if _, err := in.dial(unix.SOCK_STREAM, "10.10.0.9:7"); err == nil {
		t.Error("a refused address answers")
	}
}

// datagrams goes by the clock, not by rounds: a relayed UDP flow keeps its sockets
// for two minutes, so their number would follow the machine's speed.
func (r *rig) datagrams(t *testing.T, due <-chan time.Time) {
	select {
	case <-due:
		conn, err := r.client(1).dial(unix.SOCK_DGRAM, "10.10.11.5:7")
		check(t, err)
		alive(t, conn)
		_ = conn.Close()
		r.ping(r.client(2), netip.MustParseAddr("10.10.11.5"))
	default:
	}
}

// fillTables makes more flows than the proxy remembers, so that what grows afterwards is a leak.
func (r *rig) fillTables(t *testing.T) {
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			for range 3000 {
				conn, err := r.client(i/2+1).dial(unix.SOCK_STREAM, "203.0.113.1:"+[]string{"80", "443"}[i%2])
				if err != nil {
					t.Error(err)
					return
				}
				_ = conn.Close()
			}
		})
	}
	clients.Wait()
}

func TestSoak(t *testing.T) {
	t.Parallel()
	inBothModes(t, 2, func(t *testing.T, r *rig) {
		r.longer = *soakTime + 5*time.Minute
		r.Resolver.Override(func(query, reply *dns.Msg) *dns.Msg {
			if reply.Rcode, reply.Answer = dns.RcodeSuccess, nil; query.Question[0].Qtype == dns.TypeA {
				record, _ := dns.NewRR(query.Question[0].Name + " 30 A 203.0.113.1")
				reply.Answer = []dns.RR{record}
			}
			return reply
		})
		for _, address := range []string{"203.0.113.1:7", "203.0.113.1:443", "10.10.11.5:7", "10.10.12.5:7", "10.10.0.9:7"} {
			check(t, r.ServeTCP(address, func(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) }))
		}
		check(t, r.ServeHTTP("203.0.113.1:80", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
		r.echoUDP("10.10.11.5:7")
		if r.flags = []string{r.policy(faultPolicy)}; r.mode == "serve" {
			r.flags = append(r.flags, "--metrics=127.0.0.1:9090", "--audit-max-size=0")
		}
		r.boot()
		for _, in := range r.clients {
			in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		}
		r.fillTables(t)
		lasting := []net.Conn{r.client(1).tcp("203.0.113.1:7"), r.client(1).tcp("10.10.11.5:7")}
		gauges, clientHello := r.gauges(t), hello(t, "a.test")

		rounds, reloads, ticks := 0, 0, time.Tick(time.Second/roundsPerSecond)
		due := time.Tick(time.Second)
		for end := time.Now().Add(*soakTime); time.Now().Before(end) && !t.Failed(); <-ticks {
			r.round(t, rounds, clientHello)
			r.datagrams(t, due)
			if rounds++; rounds%roundsPerReload != 0 {
				continue
			}
			r.policy(faultPolicy + `allow "brief" { cidrs = ["10.10.12.5"] }`)
			r.ctl("reload").exits(0)
			brief := r.client(2).tcp("10.10.12.5:7")
			alive(t, brief)
			r.policy(faultPolicy)
			r.ctl("reload").exits(0)
			reloads += 2
			wasReset(t, brief)
			alive(t, lasting...)
			for _, g := range gauges {
				g.samples = append(g.samples, g.read())
			}
		}
		_, _ = lasting[0].Close(), lasting[1].Close()
		r.halt()
		equal(t, "refusals in the log", r.count("verdict=deny reason=no_rule"), 4*rounds)
		t.Logf("%d rounds, %d reloads", rounds, reloads)
		for _, g := range gauges {
			third := len(g.samples) / 3
			if third == 0 {
				t.Fatal("too few samples")
			}
			middle, last := median(g.samples[third:2*third]), median(g.samples[2*third:])
			t.Logf("%s, the median of each third: %.1f, %.1f, %.1f; all: %.1f", g.name, median(g.samples[:third]), middle, last, g.samples)
			if last > middle*(1+g.share)+g.slack {
				t.Errorf("%s keep growing", g.name)
			}
		}
	})
}

func TestUnfinishedOpeningsAreCutOff(t *testing.T) {
	t.Parallel()
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.longer = time.Minute
		r.bootWithEchoes(faultPolicy)
		idle, all := r.descriptors(), r.dribblers("a.test")
		for _, d := range all {
			d.send(len("GET / HTTP/1.1\r\nHost"))
		}
		for range 11 { // a byte now and then buys no time
			time.Sleep(5 * time.Second)
			all[0].send(1)
		}
		equal(t, "refusals before the time is up", r.count("reason=malformed"), 0)
		r.awaitCount("reason=malformed", len(all))
		r.descriptorsFallTo(idle)
		r.reached("", "203.0.113.1")
		seen := r.web("203.0.113.1:80")
		r.client(1).resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		r.client(1).say("203.0.113.1:80", get("/", "a.test"))
		equal(t, "a finished opening", seen.String(), "a.test/\n")
		r.reached("203.0.113.1", "")
	})
}
