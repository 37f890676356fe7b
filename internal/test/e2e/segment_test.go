package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/net/netns"
	"postern/internal/operator/control"
)

// segment is a lab whose host has a second interface, lab0, with a switch behind it.
type segment struct {
	*lab
	bridge  *netns.Thread
	movedIn bool
}

func newSegment(t testing.TB) *segment {
	s := newSegmentOn(t, strings.HasPrefix(t.Name(), "TestCrowdedHost/"))
	if s.crowded("before") {
		s.bare(otherOwners).exits(0)
	}
	return s
}

// newSegmentOn can make lab0 a bridge, with the port wire.
func newSegmentOn(t testing.TB, bridge bool) *segment {
	s := &segment{lab: newLab(t)}
	s.asRoot = true
	s.env[0] += ":/usr/sbin:/sbin"
	s.bridge = s.namespace()
	if bridge {
		s.ip(s.Host, "link add lab0 address 02:77:00:00:ff:ff type bridge mcast_snooping 0", "link add wire type veth peer name gateway netns "+pathOf(s.bridge),
			"link set wire addrgenmode none", "link set wire master lab0 up")
	} else {
		s.ip(s.Host, "link add lab0 type veth peer name gateway netns "+pathOf(s.bridge))
	}
	s.ip(s.Host, "addr add 10.77.0.1/16 dev lab0", "addr add fd77::ffff/64 dev lab0 nodad",
		"link set lab0 addrgenmode none", "addr add fe80::ffff/64 dev lab0 nodad", "link set lab0 up")
	s.ip(s.bridge, "link add switch type bridge mcast_snooping 0", "link set gateway master switch up", "link set switch addrgenmode none", "link set switch up")
	s.ip(s.World, "route add 10.77.0.0/16 via 192.0.2.2", "route add fd77::/64 via 2001:db8::2")
	return s
}

func pathOf(n *netns.Thread) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.Descriptor())
}

func (s *segment) namespace() *netns.Thread {
	n, err := netns.New()
	check(s.t, err)
	s.t.Cleanup(n.Close)
	return n
}

func (s *segment) ip(in *netns.Thread, lines ...string) {
	s.t.Helper()
	check(s.t, in.Do(func() error {
		command := exec.Command("ip", "-batch", "-")
		command.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%q: %s", lines, output)
		}
		return nil
	}))
}

// machine is a client of the segment, with no settings but its addresses and its router.
type machine struct {
	*inside
	thread          *netns.Thread
	mac, ipv4, ipv6 string
}

// machine n has the addresses of number n, and the hardware address of number mac.
func (s *segment) machine(n, mac int) *machine {
	s.t.Helper()
	m := &machine{thread: s.namespace(), mac: fmt.Sprintf("02:77:00:00:00:%02x", mac), ipv4: fmt.Sprint("10.77.1.", n), ipv6: fmt.Sprint("fd77::", n)}
	m.inside = &inside{process: &process{lab: s.lab}, network: m.thread.Socket, resolver: "10.77.0.1:53"}
	s.ip(s.bridge, fmt.Sprintf("link add port%d type veth peer name eth0 address %s netns %s", mac, m.mac, pathOf(m.thread)), fmt.Sprintf("link set port%d master switch up", mac))
	s.ip(m.thread, "link set lo up", "link set eth0 addrgenmode none", "link set eth0 up", "addr add "+m.ipv4+"/16 dev eth0", "addr add "+m.ipv6+"/64 dev eth0 nodad",
		"route add default via 10.77.0.1", "route add default via fd77::ffff", "link show eth0")
	s.ip(s.bridge, fmt.Sprintf("link show port%d", mac), "link show gateway") // asking brings a link's state up to date
	return m
}

func (m *machine) sh(script string) *process {
	m.lab.t.Helper()
	l := *m.lab
	l.before = func() error { return unix.Setns(m.thread.Descriptor(), unix.CLONE_NEWNET) }
	return l.bare(script)
}

// reaches reports whether a web server answers. It does not wait long for one that is cut off.
func (m *machine) reaches(address string) bool {
	return m.sh("curl -s -m 1 -o /dev/null "+address).ProcessState.ExitCode() == 0
}

func (l *lab) serveWith(flags ...string) *process {
	l.t.Helper()
	p := l.start(l.command(append([]string{postern, "serve", "--audit", l.base + "/audit.jsonl", "--control", l.base + "/control", "--state", l.base + "/state"}, flags...)...))
	eventually(l.t, func() bool { return strings.Contains(p.stderr.String(), "msg=ready") }, p.stderr.String)
	return p
}

func (s *segment) serve(policy string, flags ...string) *process {
	s.t.Helper()
	p := s.serveWith(append(flags, s.policy(policy), "--interface=lab0")...)
	if s.crowded("after") && !s.movedIn {
		s.moveIn()
	}
	return p
}

func (p *process) stop() {
	p.lab.t.Helper()
	check(p.lab.t, p.Process.Signal(unix.SIGTERM))
	p.wait().exits(0)
}

func (l *lab) ctl(args string) *process {
	l.t.Helper()
	return l.bare("postern ctl --control " + l.base + "/control " + args)
}

func (l *lab) flows() (flows []control.Flow) {
	l.t.Helper()
	check(l.t, json.Unmarshal([]byte(l.ctl("flows --json").exits(0).stdout.String()), &flows))
	return flows
}

func (l *lab) awaitRecord(fields string) {
	l.t.Helper()
	eventually(l.t, func() bool { return l.count(fields) > 0 }, func() string {
		return fmt.Sprintf("no record with %s in:\n%.6000s", fields, l.read(l.base+"/audit.jsonl"))
	})
}

// echoes serves TCP echo, and reports how each connection ended.
func (l *lab) echoes(addresses ...string) chan error {
	ended := make(chan error, 1000)
	for _, address := range addresses {
		check(l.t, l.ServeTCP(address, func(conn *net.TCPConn) {
			_, err := io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			select {
			case ended <- err:
			default: // nobody is counting, and the connection must still be closed
			}
		}))
	}
	return ended
}

// works sends a byte to an echo server, and waits a little for it.
func works(conn net.Conn, wait time.Duration) bool {
	_ = conn.SetDeadline(time.Now().Add(wait))
	_, _ = conn.Write([]byte{0})
	n, _ := conn.Read(make([]byte, 1))
	return n == 1
}

func alive(t testing.TB, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		if !works(conn, patience/3) {
			t.Errorf("the flow from %s to %s is dead", conn.LocalAddr(), conn.RemoteAddr())
		}
	}
}

// wasReset checks connections that send nothing, so the reset must come unasked.
func wasReset(t testing.TB, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		_ = conn.SetDeadline(time.Now().Add(patience / 9))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("the flow from %s to %s: %v, want a reset", conn.LocalAddr(), conn.RemoteAddr(), err)
		}
	}
}

func serversWereReset(t testing.TB, ended chan error, n int) {
	t.Helper()
	for i := range n {
		select {
		case err := <-ended:
			equal(t, fmt.Sprint("a reset at the server, not ", err), errors.Is(err, unix.ECONNRESET), true)
		case <-time.After(patience / 9):
			t.Fatalf("only %d of %d connections ended at the server", i, n)
		}
	}
}
