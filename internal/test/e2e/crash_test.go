package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	crashPolicy = `allow "lab" { cidrs = ["10.10.11.0/24", "2001:db8:1:11::/64"] }` + "\n"
	// The policy refuses these, and allows the next, which are tried only while no supervisor is ready.
	neverAllowed   = "10.10.0.9:9 [2001:db8:1::9]:9"
	allowedIfAlive = "10.10.11.66:9 [2001:db8:1:11::66]:9"
	randomCrashes  = 4
)

// useBackEnd installs iptables programs that can be made to hang, and returns the function that says which
// call will, as in "iptables-save 2". A restore that hangs has loaded its first table.
func (l *lab) useBackEnd(backEnd string) (hangAt func(call string)) {
	folder := l.base + "/calls"
	wrapper := l.write(l.base+"/wrapper", `#!/bin/sh
		name=${0##*/}
		cd `+folder+` && read -r chosen < chosen && echo >> $name
		if [ -n "$chosen" ] && [ "$chosen" = "$name $(wc -l < $name)" ]; then
			case $name in *restore) sed /^COMMIT/q | /usr/sbin/xtables $name "$@"; esac
			touch hanging; exec sleep 80
		fi
		exec /usr/sbin/xtables $name "$@"`)
	programs := map[string]string{"xtables": "/usr/sbin/xtables-" + backEnd + "-multi"}
	for name := range strings.FieldsSeq("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
		programs[name] = wrapper
	}
	l.withPrograms(programs)
	l.env = append(l.env, "XTABLES_LOCKFILE="+l.base+"/lock")
	hangAt = func(call string) {
		check(l.t, os.RemoveAll(folder))
		check(l.t, os.Mkdir(folder, 0o755))
		check(l.t, os.WriteFile(folder+"/chosen", []byte(call+"\n"), 0o644))
	}
	hangAt("")
	return hangAt
}

func (l *lab) awaitHang(p *process) {
	l.t.Helper()
	eventually(l.t, func() bool { _, err := os.Stat(l.base + "/calls/hanging"); return err == nil }, p.stderr.String)
}

// knock sends each address a datagram from a new port.
func knock(in *inside, addresses string) {
	for address := range strings.FieldsSeq(addresses) {
		if conn, err := in.dial(unix.SOCK_DGRAM, address); err == nil {
			_, _ = conn.Write([]byte("x"))
			_ = conn.Close()
		}
	}
}

// keepKnocking tries what is never allowed, until it is stopped.
func keepKnocking(in *inside) (stop func()) {
	done := make(chan struct{})
	var knocker sync.WaitGroup
	knocker.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
				knock(in, neverAllowed)
			}
		}
	})
	return sync.OnceFunc(func() { close(done); knocker.Wait() })
}

func (p *process) crash() {
	p.lab.t.Helper()
	check(p.lab.t, p.Process.Kill())
	p.wait()
}

// survivors lists the live processes of the session that a program leads.
func (p *process) survivors() (list []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(stat), ") ")
		if fields := strings.Fields(rest); len(fields) > 3 && fields[0] != "Z" && fields[3] == fmt.Sprint(p.Process.Pid) {
			list = append(list, string(stat))
		}
	}
	return list
}

// moments spreads seeded delays over the time that a step has been seen to take.
func moments(step func()) (delays []time.Duration) {
	began := time.Now()
	step()
	slice, random := time.Since(began)/randomCrashes, rand.New(rand.NewPCG(*seed, 0))
	for i := range time.Duration(randomCrashes) {
		delays = append(delays, i*slice+time.Duration(random.Int64N(int64(slice))))
	}
	return delays
}

// carries checks, at the far side, that a datagram arrives at each address.
func (l *lab) carries(in *inside, addresses string) {
	l.t.Helper()
	for address := range strings.FieldsSeq(addresses) {
		before := l.arrivals(address)
		knock(in, address)
		eventually(l.t, func() bool { return l.arrivals(address) > before }, func() string { return "nothing reaches " + address })
	}
}

func TestGatewayKilledWhileStartingStaysClosed(t *testing.T) {
	for _, backEnd := range []string{"nft", "legacy"} {
		t.Run(backEnd, func(t *testing.T) {
			r := newRig(t, "serve", 1)
			in, hangAt := r.client(1), r.useBackEnd(backEnd)
			r.flags = []string{r.policy(crashPolicy)}
			r.bare("echo 0 > /proc/sys/net/ipv4/ip_forward; echo 0 > /proc/sys/net/ipv6/conf/all/forwarding").exits(0)
			stop := keepKnocking(in)
			defer stop()
			launch := func() *process {
				return r.start(r.command(postern, "serve", r.flags[0], "--interface=lab0", "--audit", r.base+"/audit.jsonl", "--control", r.base+"/control", "--state", r.base+"/state"))
			}
			// The first round finds a new machine, and the second one that a crash has left forwarding.
			for range 2 {
				for _, call := range []string{"iptables-save 1", "iptables-restore 1", "iptables-save 2", "ip6tables-restore 1", "ip6tables-save 2"} {
					hangAt(call)
					p := launch()
					r.awaitHang(p)
					knock(in, allowedIfAlive)
					p.crash()
					knock(in, allowedIfAlive)
					check(t, unix.Kill(-p.Process.Pid, unix.SIGKILL)) // the program that hangs
				}
				hangAt("")
				r.boot()
				r.carries(in, "10.10.11.5:9 [2001:db8:1:11::5]:9")
				r.supervisor.crash()
			}
			delays := moments(r.boot)
			r.supervisor.crash()
			for _, delay := range delays {
				p := launch()
				time.Sleep(delay)
				p.crash()
				knock(in, allowedIfAlive)
				eventually(t, func() bool { return p.survivors() == nil }, func() string { return fmt.Sprint(p.survivors()) })
			}
			r.boot()
			r.carries(in, "10.10.11.5:9 [2001:db8:1:11::5]:9")
			r.bare(`{ iptables-save -t mangle; ip6tables-save -t mangle; } | grep -c -e '-A PREROUTING -j POSTERN'`).prints("2\n")
			r.halt()
			stop()
			r.reached("", neverAllowed+" "+allowedIfAlive)
		})
	}
}

func TestRunKilledWhileStartingLeavesNothing(t *testing.T) {
	for _, backEnd := range []string{"nft", "legacy"} {
		t.Run(backEnd, func(t *testing.T) {
			l := newLab(t)
			l.asRoot = true // the wrapper's folder is root's
			hangAt := l.useBackEnd(backEnd)
			launch := func() *process {
				const script = `echo > /dev/udp/10.10.0.9/9; echo > /dev/udp/10.10.11.5/9; echo running; exec sleep 80`
				return l.start(l.wrap([]string{"--allow=10.10.11.5"}, "bash", "-c", script))
			}
			crash := func(p *process) {
				p.crash()
				eventually(t, func() bool { return p.survivors() == nil }, func() string { return fmt.Sprint("still running: ", p.survivors()) })
			}
			for _, call := range []string{"iptables-restore 1", "ip6tables-restore 1"} {
				hangAt(call)
				p := launch()
				l.awaitHang(p)
				equal(t, "the supervisor, init and the program are seen", len(p.survivors()) >= 3, true)
				crash(p)
				equal(t, "the command's output", p.stdout.String(), "")
			}
			hangAt("")
			var whole *process
			delays := moments(func() { whole = launch(); whole.await("running") })
			eventually(t, func() bool { return l.arrivals("10.10.11.5") > 0 }, whole.stderr.String)
			crash(whole)
			for _, delay := range delays {
				before, p := l.arrivals("10.10.11.5"), launch()
				time.Sleep(delay)
				if crash(p); l.arrivals("10.10.11.5") > before {
					l.audited("verdict=allow address=10.10.11.5")
				}
			}
			l.reached("", "10.10.0.9")
		})
	}
}

func TestSupervisorKilledWhileReloadingOpensNothing(t *testing.T) {
	inBothModes(t, 1, func(_ *testing.T, r *rig) {
		var many []string // these make the reload long enough to be hit
		for i := range 1000 {
			many = append(many, fmt.Sprintf(`"10.99.%d.%d", "2001:db8:99::%d"`, i/100, i%100*2, i*2))
		}
		next := crashPolicy + `allow "more" { cidrs = ["10.10.12.0/24", ` + strings.Join(many, ", ") + `] }`
		r.flags = []string{r.policy(crashPolicy)}
		r.boot()
		r.policy(next)
		delays := moments(func() { r.ctl("reload").exits(0) })
		r.carries(r.client(1), "10.10.11.5:9 10.10.12.5:9")
		r.carries(r.client(1), "[2001:db8:1:11::5]:9")
		r.halt()
		for _, delay := range delays {
			r.policy(crashPolicy)
			r.boot()
			knock(r.client(1), "10.10.12.66:9") // what the last reload was bringing is gone
			r.carries(r.client(1), "10.10.11.5:9")
			stop := keepKnocking(r.client(1))
			r.policy(next)
			reload := r.start(r.command(postern, "ctl", "--control", r.base+"/control", "reload"))
			time.Sleep(delay)
			r.supervisor.crash()
			knock(r.client(1), allowedIfAlive+" 10.10.12.66:9")
			reload.wait()
			stop()
		}
		r.reached("", neverAllowed+" "+allowedIfAlive+" 10.10.12.66")
	})
}
