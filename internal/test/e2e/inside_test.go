package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

const (
	gateResolver = "192.0.0.1:53"
	gateProxy    = "192.0.0.1:3128"
)

// inside is a run whose command only waits, so that a test can be its client
// byte by byte, with sockets from the command's network namespace.
type inside struct {
	*process
	stdin    io.Closer
	network  socket.Namespace
	resolver string
}

func (l *lab) enter(flags ...string) *inside {
	l.t.Helper()
	command := l.wrap(flags, "sh", "-c", "echo ready; exec cat")
	stdin, err := command.StdinPipe()
	check(l.t, err)
	in := &inside{process: l.start(command), stdin: stdin}
	in.await("ready")
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", children(command.Process.Pid)[0]))
	check(l.t, err)
	l.t.Cleanup(func() { _ = namespace.Close() })
	in.network = func(family, kind, protocol int) (file *os.File, err error) {
		err = l.Host.Fork(func() error {
			if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
				file, err = socket.Here(family, kind, protocol)
			}
			return err
		})
		return file, err
	}
	return in
}

func children(pid int) (pids []int) {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", pid)) {
			child, _ := strconv.Atoi(strings.Split(path, "/")[2])
			pids = append(pids, child)
		}
	}
	return pids
}

func (in *inside) leave() *process {
	_ = in.stdin.Close()
	return in.wait()
}

func (in *inside) dial(kind int, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := in.network.Dial(ctx, kind, 0, netip.MustParseAddrPort(address))
	if err == nil {
		in.lab.t.Cleanup(func() { _ = conn.Close() })
		err = conn.SetDeadline(time.Now().Add(patience / 3))
	}
	return conn, err
}

func (in *inside) tcp(address string) *net.TCPConn {
	in.lab.t.Helper()
	conn, err := in.dial(unix.SOCK_STREAM, address)
	check(in.lab.t, err)
	return conn.(*net.TCPConn)
}

// say sends the pieces apart, half-closes, and returns all that comes back.
func (in *inside) say(address string, pieces ...string) string {
	in.lab.t.Helper()
	conn := in.tcp(address)
	defer conn.Close()
	for i, piece := range pieces {
		if i > 0 {
			time.Sleep(2 * time.Millisecond)
		}
		_, _ = io.WriteString(conn, piece)
	}
	_ = conn.CloseWrite()
	reply, _ := io.ReadAll(conn)
	return string(reply)
}

func (in *inside) exchange(query *dns.Msg) *dns.Msg {
	in.lab.t.Helper()
	conn, err := in.dial(unix.SOCK_DGRAM, cmp.Or(in.resolver, gateResolver))
	check(in.lab.t, err)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: patience / 3}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	check(in.lab.t, err)
	return reply
}

// lookup returns the reply's code and the data of its records, as in "NOERROR 192.0.2.1".
func (in *inside) lookup(name string, qtype uint16) string {
	in.lab.t.Helper()
	reply := in.exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(1232, false))
	words := []string{dns.RcodeToString[reply.Rcode]}
	for _, record := range reply.Answer {
		words = append(words, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	return strings.Join(words, " ")
}

func (in *inside) resolves(name string, qtype uint16, want string) {
	in.lab.t.Helper()
	if got := in.lookup(name, qtype); got != want {
		in.lab.t.Errorf("%s %s: got %q, want %q", name, dns.Type(qtype), got, want)
	}
}
