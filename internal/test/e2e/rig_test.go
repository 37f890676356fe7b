package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"postern/internal/audit"
)

// rig lets one test hold for both modes. Under run, every client is the one command.
type rig struct {
	*lab
	mode  string
	flags []string
	// supervisor is set by boot.
	supervisor *process
	clients    []*inside

	// logged is what decisions has read so far, which is the log's first offset bytes and any earlier logs.
	logged []audit.Decision
	offset int
}

func inBothModes(t *testing.T, clients int, test func(*testing.T, *rig)) {
	for _, mode := range []string{"run", "serve"} {
		t.Run(mode, func(t *testing.T) { test(t, newRig(t, mode, clients)) })
	}
}

func newRig(t testing.TB, mode string, clients int) *rig {
	if mode == "run" {
		r := &rig{lab: newLab(t), mode: mode}
		r.asRoot = true // for pings
		return r
	}
	s := newSegment(t)
	r := &rig{lab: s.lab, mode: mode}
	for n := 1; n <= clients; n++ {
		r.clients = append(r.clients, s.machine(n, n).inside)
	}
	return r
}

// boot starts the supervisor. Under run, that begins a new log.
func (r *rig) boot() {
	r.t.Helper()
	if r.mode == "serve" {
		r.supervisor = r.serveWith(append([]string{"--interface=lab0", "--listen-proxy=" + r.proxy()}, r.flags...)...)
		return
	}
	r.decisions()
	r.offset = 0
	in := r.enter(append([]string{"--control=" + r.base + "/control"}, r.flags...)...)
	r.supervisor, r.clients = in.process, []*inside{in}
}

func (r *rig) halt() {
	r.t.Helper()
	if r.mode == "serve" {
		r.supervisor.stop()
	} else {
		r.clients[0].leave().exits(0)
	}
}

// client counts from 1.
func (r *rig) client(n int) *inside { return r.clients[(n-1)%len(r.clients)] }

func (r *rig) proxy() string {
	if r.mode == "serve" {
		return "10.77.0.1:3128"
	}
	return gateProxy
}

func (l *lab) arrivals(destination string) int {
	l.t.Helper()
	n, err := l.Arrivals(destination)
	check(l.t, err)
	return n
}

// decisions lists the records that have a verdict, but for those of a flow's end.
func (r *rig) decisions() []audit.Decision {
	for line := range strings.Lines(r.wholeLines()[r.offset:]) {
		var record audit.Record
		check(r.t, json.Unmarshal([]byte(line), &record))
		if r.offset += len(line); record.Verdict != "" && record.Reason != "closed" {
			r.logged = append(r.logged, record.Decision)
		}
	}
	return r.logged
}

// hasEnded is also true of a process that has not been waited for.
func hasEnded(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

// lifetime ends with the supervisor. A test's socket outlives a killed command, and would wait for ever.
func (r *rig) lifetime() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), patience/3)
	go func(pid int) {
		for ended := false; !ended; ended = ctx.Err() != nil || hasEnded(pid) {
			time.Sleep(5 * time.Millisecond) // the polling step
		}
		cancel()
	}(r.supervisor.Process.Pid)
	return ctx, cancel
}

func (r *rig) untilKilled(conn net.Conn, wait func()) {
	ctx, cancel := r.lifetime()
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	wait()
}

func (r *rig) dialUntilKilled(in *inside, address string) (net.Conn, error) {
	ctx, cancel := r.lifetime()
	defer cancel()
	return in.network.Dial(ctx, unix.SOCK_STREAM, 0, netip.MustParseAddrPort(address))
}

// ping does not wait for an answer.
func (r *rig) ping(in *inside, to netip.Addr) {
	message := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: 1, Seq: 1}}
	if to.Is6() {
		message.Type = ipv6.ICMPTypeEchoRequest
	}
	conn, err := in.network.Dial(context.Background(), unix.SOCK_RAW, message.Type.Protocol(), netip.AddrPortFrom(to, 0))
	check(r.t, err)
	defer conn.Close()
	wire, err := message.Marshal(nil)
	check(r.t, err)
	_, err = conn.Write(wire)
	check(r.t, err)
}
