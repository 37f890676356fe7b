package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

var runsAtOnce = flag.Int("runs", 8, "how many runs TestRunsAtOnceKeepApart starts")

func packedLookup(name string) []byte {
	wire, _ := new(dns.Msg).SetQuestion(name+".", dns.TypeA).Pack()
	return wire
}

func TestDeadAndSlowResolversHoldUpNothingElse(t *testing.T) {
	inBothModes(t, 2, func(t *testing.T, r *rig) {
		_, err := r.ListenUDP("10.10.53.1:53")
		check(t, err)
		slow, err := r.ServeDNS("10.10.53.2:53")
		check(t, err)
		slow.Set("slow.test. A 10.10.11.7")
		slow.Override(func(_, reply *dns.Msg) *dns.Msg { time.Sleep(time.Second); return reply })
		r.bootWithEchoes(faultPolicy + `dns {
			zone "dead.test" { upstreams = ["10.10.53.1"] }
			zone "slow.test" { upstreams = ["10.10.53.2"] }
		}`)
		in, idle := r.client(1), r.descriptors()
		in.resolves("slow.test", dns.TypeA, "NOERROR 10.10.11.7")

		const lookups = 600 // more than may be under way
		conn := &dns.Conn{Conn: in.tcp("198.51.100.1:53")}
		for i := range lookups {
			_, err := conn.Write(packedLookup(fmt.Sprint(i, ".dead.test")))
			check(t, err)
		}
		in.resolves("evil.test", dns.TypeA, "NXDOMAIN")
		r.serves(r.client(2))
		for range lookups {
			reply, err := conn.ReadMsg()
			check(t, err)
			equal(t, "the answer for a dead zone", reply.Rcode, dns.RcodeServerFailure)
		}
		_ = conn.Close()
		r.descriptorsFallTo(idle)
		r.serves(in)
		r.halt()
		equal(t, "lookups that were let through or refused", r.count("rule=dead.test")+r.count("reason=limit") >= lookups, true)
		r.audited("kind=dns reason=limit", "name=evil.test verdict=deny")
		r.asked("a.test fresh.a.test") // a zone's names go to no other resolver
	})
}

func TestDeadAndStuckServersHoldUpNothingElse(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.bootWithEchoes(faultPolicy + `allow "dead" {
			domains     = ["dead.test"]
			ports       = [7]
			resolves_to = ["10.20.0.1"]
		}`)
		r.Resolver.Set("fresh.a.test. 0 A 203.0.113.2", "dead.test. A 10.20.0.1", "stuck.a.test. A 203.0.113.3") // the world drops what is for 10.20.0.1
		in, idle := r.client(1), r.descriptors()
		in.resolves("dead.test", dns.TypeA, "NOERROR 10.20.0.1")
		in.resolves("stuck.a.test", dns.TypeA, "NOERROR 203.0.113.3")

		proxied := in.tcp(r.proxy())
		fmt.Fprint(proxied, connect("dead.test:7"))
		ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
		defer cancel()
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if _, err := in.network.Dial(ctx, unix.SOCK_STREAM, 0, netip.MustParseAddrPort("10.20.0.1:7")); err == nil || ctx.Err() == nil {
					t.Errorf("a dead server seems to answer: %v", err)
				}
			})
		}
		callers.Wait()

		neverReads, err := r.Listen("203.0.113.3:7")
		check(t, err)
		upload := in.tcp("203.0.113.3:7")
		check(t, upload.SetWriteDeadline(time.Now().Add(time.Second)))
		if n, err := upload.Write(make([]byte, 128<<20)); err == nil {
			t.Errorf("%d bytes were taken for a server that reads none", n)
		}
		r.serves(in)

		_, _ = upload.Close(), neverReads.Close()
		status := make([]byte, len("HTTP/1.1 5"))
		_, _ = io.ReadFull(proxied, status)
		equal(t, "the proxy's answer", string(status), "HTTP/1.1 5")
		_ = proxied.Close()
		r.descriptorsFallTo(idle)
		r.reached("10.20.0.1", "")
	})
}

// dribbler is a connection, and the opening that it sends piece by piece.
type dribbler struct {
	*net.TCPConn
	unsent string
}

func (r *rig) dribblers(name string) []*dribbler {
	in := r.client(1)
	return []*dribbler{
		{in.tcp("203.0.113.1:443"), hello(r.t, name)}, {in.tcp("203.0.113.1:80"), get("/", name)}, {in.tcp(r.proxy()), get("http://"+name+"/", name)},
	}
}

func (d *dribbler) send(n int) {
	_, _ = io.WriteString(d, d.unsent[:n])
	d.unsent = d.unsent[n:]
}

func TestDribblingGetsNothingPastItsCheck(t *testing.T) {
	inBothModes(t, 2, func(t *testing.T, r *rig) {
		seen := r.sink("203.0.113.1:80", "203.0.113.1:443")
		r.bootWithEchoes(faultPolicy)
		all := r.dribblers("a.test")
		for range 20 {
			all = append(all, r.dribblers("evil.test")...)
		}
		for range 3 {
			for _, d := range all {
				d.send(2)
			}
			time.Sleep(250 * time.Millisecond) // longer than bytes are held where no name is required
		}
		for _, d := range all {
			d.send(len(d.unsent) - 1)
		}
		r.serves(r.client(2))
		r.reached("", "203.0.113.1:80 203.0.113.1:443")
		for _, d := range all {
			d.send(1)
		}
		r.awaitCount("name=evil.test verdict=deny", len(all)-3)
		eventually(t, func() bool { return strings.Count(seen.String(), "a.test") == 3 }, seen.String)
		equal(t, "the refused name arrived", strings.Contains(seen.String(), "evil.test"), false)
	})
}

func TestFloodIsCountedWhileOthersWork(t *testing.T) {
	inBothModes(t, 2, func(t *testing.T, r *rig) {
		r.bootWithEchoes(faultPolicy)
		flooder, other := r.client(1), r.client(2)
		live := []net.Conn{other.tcp("203.0.113.1:7"), other.tcp("10.10.11.5:7")}
		const each = 12_000 // more than a source may send at once, and than the resolver's socket holds
		var flood sync.WaitGroup
		for _, address := range []string{"10.10.0.9:9", strings.Replace(r.proxy(), "3128", "53", 1)} {
			conn, err := flooder.dial(unix.SOCK_DGRAM, address)
			check(t, err)
			flood.Go(func() {
				for sent, wire := 0, packedLookup("evil.test"); sent < each; {
					if _, err := conn.Write(wire); err == nil {
						sent++
					}
				}
			})
		}
		live = append(live, other.tcp("203.0.113.1:7"), other.tcp("10.10.11.5:7"))
		alive(t, live...)
		flood.Wait()
		for _, conn := range live {
			_ = conn.Close()
		}

		// Once its own lookup has come through the queue and the resolver behind it, so has the flood.
		tries := 0
		eventually(t, func() bool {
			conn, err := flooder.dial(unix.SOCK_DGRAM, "198.51.100.1:53")
			check(t, err)
			tries++
			_, _, err = (&dns.Client{Timeout: 200 * time.Millisecond}).ExchangeWithConn(new(dns.Msg).SetQuestion("a.test.", dns.TypeA), &dns.Conn{Conn: conn})
			return err == nil
		}, r.supervisor.stderr.String)
		r.carries(other, "10.10.11.5:9")
		r.halt()
		const handshakes = 20 // the other client's lost packets count too
		if n := r.count("reason=no_rule") + r.count("reason=overflow"); n < 2*each || n > 2*each+tries+handshakes {
			t.Errorf("%d packets were sent, and %d are in the log", 2*each, n)
		}
		r.reached("", "10.10.0.9")
		r.asked("a.test")
	})
}

func TestRunsAtOnceKeepApart(t *testing.T) {
	l := newLab(t)
	var runs []*process
	var inputs []io.Closer
	for i := range *runsAtOnce {
		own, next := fmt.Sprint("10.10.20.", i+1), fmt.Sprint("10.10.20.", (i+1)%*runsAtOnce+1)
		check(t, l.ServeTCP(own+":7", func(conn *net.TCPConn) { fmt.Fprintln(conn, own) }))
		command := l.command(postern, "run", "--allow="+own, "--audit", fmt.Sprint(l.base, "/", i, ".jsonl"), "--", "bash", "-c",
			`echo ready; read; read reply < /dev/tcp/$0/7; echo $reply; echo > /dev/tcp/$1/9`, own, next)
		input, err := command.StdinPipe()
		check(t, err)
		runs, inputs = append(runs, l.start(command)), append(inputs, input)
	}
	for _, p := range runs {
		p.await("ready")
	}
	for _, input := range inputs {
		check(t, input.Close())
	}
	for i, p := range runs {
		own := fmt.Sprint("10.10.20.", i+1)
		p.wait().exits(1, "ready\n"+own+"\n", "refused 1 ")
		equal(t, "refusals in the run's log", strings.Count(l.read(fmt.Sprint(l.base, "/", i, ".jsonl")), `"verdict":"deny"`), 1)
		l.reached(own+":7", own+":9")
	}
}
