package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

// faultPolicy has a relayed echo server at a.test:7, and one that a gateway forwards at 10.10.11.5:7.
const faultPolicy = `
	allow "lab" { cidrs = ["10.10.11.0/24"] }
	allow "web" {
	  domains = ["a.test", "*.a.test"]
	  ports   = [7, 80, 443]
	}
	kill "dc" { cidrs = ["10.10.0.10"] }
`

func (r *rig) bootWithEchoes(policy string) {
	r.t.Helper()
	r.Resolver.Set("a.test. A 203.0.113.1", "fresh.a.test. 0 A 203.0.113.2")
	r.echoes("203.0.113.1:7", "10.10.11.5:7")
	r.flags = append(r.flags, r.policy(policy))
	r.boot()
	for _, in := range r.clients {
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	}
}

// serves checks that a client gets all that the policy allows.
func (r *rig) serves(in *inside) {
	r.t.Helper()
	eventually(r.t, func() bool { return in.lookup("fresh.a.test", dns.TypeA) == "NOERROR 203.0.113.2" }, r.supervisor.stderr.String)
	for _, address := range []string{"203.0.113.1:7", "10.10.11.5:7"} {
		equal(r.t, "the echo of "+address, in.say(address, "\x00echo"), "\x00echo")
	}
}

func (r *rig) descriptors() int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.supervisor.Process.Pid))
	check(r.t, err)
	return len(open)
}

func (r *rig) descriptorsFallTo(n int) {
	r.t.Helper()
	eventually(r.t, func() bool { return r.descriptors() <= n }, func() string { return fmt.Sprint(r.descriptors(), " descriptors are open, want ", n) })
}

func (r *rig) awaitCount(fields string, want int) {
	r.t.Helper()
	eventually(r.t, func() bool { return r.count(fields) == want }, func() string { return fmt.Sprint(r.count(fields), " decisions with ", fields, ", want ", want) })
}

func TestGreedyClientLeavesDescriptorsForTheRest(t *testing.T) {
	inBothModes(t, 2, func(t *testing.T, r *rig) {
		r.launcher = []string{"prlimit", "--nofile=300"}
		r.bootWithEchoes(faultPolicy)
		greedy, idle := r.client(1), r.descriptors()
		var held []net.Conn
		refused := 0
		for range 200 {
			switch conn, err := greedy.dial(unix.SOCK_STREAM, "203.0.113.1:7"); {
			case err == nil:
				held = append(held, conn)
			case errors.Is(err, unix.ECONNREFUSED):
				refused++
			default:
				t.Fatal(err)
			}
		}
		if len(held) < 50 || refused == 0 {
			t.Fatalf("%d flows were opened, and %d refused", len(held), refused)
		}
		r.awaitCount("reason=limit port=7", refused)
		alive(t, held...)
		for range 100 { // the resolver's connections are descriptors too
			_, _ = greedy.dial(unix.SOCK_STREAM, "198.51.100.1:53")
		}
		r.awaitRecord("kind=dns reason=limit")

		r.ctl("reload").exits(0)
		if r.mode == "serve" {
			r.serves(r.client(2))
			equal(t, "the kernel's flows need no descriptor", greedy.say("10.10.11.5:7", "x"), "x")
			equal(t, "trouble", strings.Contains(r.supervisor.stderr.String(), "trouble"), false)
		}
		for _, conn := range held {
			_ = conn.Close()
		}
		r.descriptorsFallTo(idle + 10)
		r.serves(greedy)
	})
}

func TestSupervisorWithNoDescriptorRefusesRecordsAndRecovers(t *testing.T) {
	inBothModes(t, 2, func(t *testing.T, r *rig) {
		r.bootWithEchoes(faultPolicy)
		in, pid := r.client(1), r.supervisor.Process.Pid
		live, byAddress := in.tcp("203.0.113.1:7"), in.tcp("10.10.11.5:7")
		alive(t, live, byAddress)
		var plenty unix.Rlimit
		check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &plenty))
		check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: plenty.Max}, nil))
		time.Sleep(1100 * time.Millisecond) // what it knows of the machine's addresses is now due to be read again

		knock(in, "10.10.0.9:9")
		r.awaitRecord("address=10.10.0.9 reason=no_rule")
		for _, port := range []string{"7", "443"} {
			if conn, err := in.dial(unix.SOCK_STREAM, "203.0.113.1:"+port); err == nil {
				t.Errorf("port %s was reached from %s", port, conn.LocalAddr())
			}
			r.awaitRecord("reason=limit port=" + port)
		}
		in.resolves("fresh.a.test", dns.TypeA, "SERVFAIL")
		alive(t, live)
		if r.mode == "serve" {
			knock(r.client(2), "10.10.0.10:9")
			eventually(t, func() bool { return strings.Contains(r.supervisor.stderr.String(), "saving state") }, r.supervisor.stderr.String)
			poll(t, 100*time.Millisecond, patience/3, func() bool { return !works(byAddress, 500*time.Millisecond) }, func() string { return "forwarding goes on" })
		}

		check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &plenty, nil))
		r.serves(in)
		r.carries(in, "10.10.11.5:9")
		secure := r.sink("203.0.113.2:443")
		in.say("203.0.113.2:443", hello(t, "fresh.a.test"))
		equal(t, "TLS arrives again", strings.Contains(secure.String(), "fresh.a.test"), true)
		alive(t, byAddress)
		eventually(t, func() bool { return !strings.Contains(r.ctl("status --json").exits(0).stdout.String(), `"problem"`) }, func() string { return r.ctl("status").String() })
		if r.mode == "serve" {
			contains(t, r.read(r.base+"/state/state.json"), "02:77:00:00:00:02")
		}
		_, _ = live.Close(), byAddress.Close()
		r.halt()
		r.reached("", "10.10.0.9 10.10.0.10 203.0.113.1:443")
	})
}

// The size of the conntrack table is the whole machine's, so no test fills it. These are the things
// that a full one leads to: entries that vanish, and an operator who turns tracking off.
func TestGatewayFiltersWithoutConntrackEntries(t *testing.T) {
	r := newRig(t, "serve", 1)
	r.bootWithEchoes(faultPolicy)
	in, world := r.client(1), &inside{process: r.supervisor, network: r.World.Socket}
	var table *conntrack.Conn
	check(t, r.Host.Do(func() (err error) { table, err = conntrack.Dial(nil); return err }))
	defer table.Close()

	for port := range 300 {
		knock(in, fmt.Sprint("10.10.0.9:", 1000+port))
	}
	r.awaitCount("address=10.10.0.9", 300)
	entries, err := table.Dump(nil)
	check(t, err)
	if len(entries) == 0 || len(entries) > 20 {
		t.Errorf("a lookup and 300 refused flows have left %d entries", len(entries))
	}

	live := in.tcp("10.10.11.5:7")
	alive(t, live)
	check(t, table.Flush())
	alive(t, live)

	r.bare("iptables -t raw -A PREROUTING -j CT --notrack").exits(0)
	check(t, table.Flush())
	alive(t, live)
	r.serves(in)
	r.carries(in, "10.10.11.5:9")
	for from, to := range map[*inside]string{in: "10.10.0.8:7", world: "10.77.1.1:7"} {
		knock(from, to)
	}
	r.awaitRecord("address=10.10.0.8 reason=no_rule")
	r.awaitRecord("address=10.77.1.1 reason=no_inbound_rule")

	r.ctl("kill 10.77.1.1").exits(0)
	check(t, table.Flush())
	equal(t, "a killed client's flow works", works(live, 300*time.Millisecond), false)
	r.awaitRecord("reason=session_killed port=7")
	r.reached("", "10.10.0.8 10.10.0.9")
}
