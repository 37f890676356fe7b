package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"postern/internal/operator/control"
	"postern/internal/test/pki"
)

// fleet is three members of etcd, which ask for certificates, and three proxies that share their state through those.
type fleet struct {
	*lab
	members, nodes [3]*process
	text           string
}

const fleetPolicy = `allow "echo" { cidrs = ["10.10.0.0/24"] }
	ask "other" { cidrs = ["10.10.1.1"] }
	kill "production" { cidrs = ["10.10.9.9"] }`

func memberURL(n int) string { return memberFor(n, 0) }

func memberFor(n, node int) string { return fmt.Sprintf("https://192.0.2.%d:%d", 10+node, 2379+10*n) }

func newFleet(t testing.TB, policy string) *fleet {
	f := &fleet{lab: newLab(t), text: policy}
	f.longer = 10 * time.Minute
	f.write("etcd.pem", pki.SelfSigned("192.0.2.10", "192.0.2.11", "192.0.2.12", "127.0.0.1"))
	f.write("etcd.crt", pki.Certificate(f.read("etcd.pem")))
	f.asAdministrator("for n in 10 11 12; do ip addr add 192.0.2.$n/32 dev lo; done")
	for n := range f.members {
		f.startMember(n)
	}
	for n := range f.nodes {
		f.startNode(n)
	}
	for n := range f.nodes {
		f.awaitNode(n, "")
	}
	return f
}

func (f *fleet) startMember(n int) {
	peer := func(n int) string { return fmt.Sprint("http://127.0.0.1:", 2380+10*n) }
	f.members[n] = f.start(f.command("etcd", fmt.Sprint("--name=m", n), fmt.Sprint("--listen-client-urls=https://0.0.0.0:", 2379+10*n), "--advertise-client-urls="+memberURL(n),
		"--listen-peer-urls="+peer(n), "--initial-advertise-peer-urls="+peer(n), fmt.Sprintf("--initial-cluster=m0=%s,m1=%s,m2=%s", peer(0), peer(1), peer(2)),
		"--client-cert-auth", "--trusted-ca-file=etcd.crt", "--cert-file=etcd.pem", "--key-file=etcd.pem"))
}

// startNode gives each an address of its own for etcd, by which the firewall can cut one off.
func (f *fleet) startNode(n int) {
	args := []string{
		postern, "serve", f.policy(f.text), fmt.Sprint("--listen-proxy=127.0.0.1:", 3128+n), fmt.Sprint("--state=state", n), fmt.Sprint("--control=control", n),
		fmt.Sprint("--audit=audit", n), "--etcd-ca=etcd.pem", "--etcd-cert=etcd.pem", "--etcd-key=etcd.pem",
	}
	for m := range f.members {
		args = append(args, "--etcd="+memberFor((n+m)%3, n))
	}
	f.nodes[n] = f.start(f.command(args...))
}

func (f *fleet) call(n int, command, id string) control.Reply {
	f.t.Helper()
	reply, err := control.Call(f.path(fmt.Sprint("control", n)), command, id)
	if check(f.t, err); reply.Refusal != "" {
		f.t.Fatal(reply.Refusal)
	}
	return reply
}

// awaitNode waits until a node serves, and is in sync or else degraded with that complaint.
func (f *fleet) awaitNode(n int, degraded string) {
	f.t.Helper()
	eventually(f.t, func() bool {
		reply, err := control.Call(f.path(fmt.Sprint("control", n)), "status", "")
		return err == nil && reply.Status.Problem == "" && strings.Contains(reply.Status.Degraded, degraded) && (reply.Status.Degraded == "") == (degraded == "")
	}, func() string { return f.nodes[n].stderr.String() + f.members[n].stderr.String() })
}

// connect opens a tunnel for the client with that number. It is nil if that is refused.
func (f *fleet) connect(node, client int, target string) net.Conn {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(clientAt(client)), 0))}
	var conn net.Conn
	if f.Host.Do(func() (err error) {
		conn, err = dialer.DialContext(context.Background(), "tcp", fmt.Sprint("127.0.0.1:", 3128+node))
		return err
	}) != nil {
		return nil
	}
	f.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	fmt.Fprint(conn, connect(target))
	if line, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, " 200 ") {
		return nil
	}
	return conn
}

func clientAt(n int) string { return fmt.Sprintf("127.1.%d.%d", n/250, 1+n%250) }

func (f *fleet) isKilled(node, client int) bool {
	return slices.ContainsFunc(f.call(node, "sessions", "").Sessions, func(s control.Session) bool { return s.ID == clientAt(client) && s.State == "quarantined" })
}

// awaitKilled also checks, at the far side, that the client gets nothing out through those nodes, while another does.
func (f *fleet) awaitKilled(client int, nodes ...int) {
	f.t.Helper()
	for _, node := range nodes {
		eventually(f.t, func() bool { return f.isKilled(node, client) }, f.nodes[node].stderr.String)
		equal(f.t, "a killed client is refused", f.connect(node, client, "10.10.0.2:7") == nil, true)
		alive(f.t, f.connect(node, 0, "10.10.0.1:7"))
	}
	f.reached("10.10.0.1", "10.10.0.2")
}

func (f *fleet) awaitReleased(client int, nodes ...int) {
	f.t.Helper()
	for _, node := range nodes {
		eventually(f.t, func() bool { return !f.isKilled(node, client) }, f.nodes[node].stderr.String)
		alive(f.t, f.connect(node, client, "10.10.0.1:7"))
	}
}

func (f *fleet) leader() int {
	for n := range f.members {
		var status struct {
			Header struct {
				Member string `json:"member_id"`
			}
			Leader string
		}
		said := f.bare("curl -sS --cacert etcd.pem --cert etcd.pem -d {} " + memberURL(n) + "/v3/maintenance/status").exits(0).stdout.String()
		if check(f.t, json.Unmarshal([]byte(said), &status)); status.Leader == status.Header.Member {
			return n
		}
	}
	f.t.Fatal("etcd has no leader")
	return 0
}

// cutOff drops, in silence, all that one node says to etcd.
func (f *fleet) cutOff(n int) (mend func()) {
	rule := fmt.Sprint("INPUT -d 192.0.2.", 10+n, " -j DROP")
	f.asAdministrator("iptables -A " + rule)
	return func() { f.asAdministrator("iptables -D " + rule) }
}

func (l *lab) asAdministrator(script string) {
	root := *l
	root.asRoot, root.env = true, []string{"PATH=/usr/sbin:/sbin:/usr/bin:/bin"}
	root.bare(script).exits(0)
}

func TestKillHoldsOnEveryNode(t *testing.T) {
	f := newFleet(t, fleetPolicy)
	f.echoes("10.10.0.1:7", "10.10.0.2:7", "10.10.1.1:7")

	elsewhere := f.connect(1, 1, "10.10.0.1:7")
	alive(t, elsewhere)
	f.connect(0, 1, "10.10.9.9:7")
	wasReset(t, elsewhere)
	f.awaitKilled(1, 0, 1, 2)
	f.call(2, "release", clientAt(1))
	f.awaitReleased(1, 0, 1, 2)

	// An approval at one node holds at the others, until any withdraws it.
	approved := make(chan net.Conn)
	go func() { approved <- f.connect(0, 1, "10.10.1.1:7") }()
	eventually(t, func() bool { return len(f.call(0, "pending", "").Pending) == 1 }, f.nodes[0].stderr.String)
	id := f.call(0, "pending", "").Pending[0].ID
	f.call(0, "approve", id)
	first, second := <-approved, f.connect(1, 1, "10.10.1.1:7")
	alive(t, first, second)
	eventually(t, func() bool { return len(f.call(2, "approvals", "").Pending) == 1 }, f.nodes[2].stderr.String)
	f.call(2, "withdraw", id)
	wasReset(t, first, second)

	// A node dies, and misses a kill.
	check(t, f.nodes[2].Process.Kill())
	f.nodes[2].wait()
	f.call(0, "kill", clientAt(2))
	f.awaitKilled(2, 0, 1)
	f.startNode(2)
	f.awaitNode(2, "")
	f.awaitKilled(2, 2)

	check(t, f.members[f.leader()].Process.Kill())
	f.connect(1, 3, "10.10.9.9:7")
	f.awaitKilled(3, 0, 1, 2)
}

func TestNodeThatIsCutOffMergesLater(t *testing.T) {
	f := newFleet(t, fleetPolicy)
	f.echoes("10.10.0.1:7", "10.10.0.2:7")
	f.call(0, "kill", clientAt(1))
	f.call(0, "kill", clientAt(2))
	f.awaitKilled(1, 0, 1, 2)
	f.awaitKilled(2, 0, 1, 2)

	mend := f.cutOff(2)
	f.awaitNode(2, "etcd cannot be reached")
	f.bare("postern ctl --control control2 status").exits(0, "DEGRADED")
	f.call(2, "kill", clientAt(1)) // which the release does not see
	f.call(0, "release", clientAt(1))
	f.call(2, "release", clientAt(2))
	f.connect(2, 3, "10.10.9.9:7")
	f.call(0, "kill", clientAt(4))
	f.awaitKilled(3, 2)

	// It enforces what it knows across a restart too, while a node that has never synced serves nobody.
	f.nodes[2].stop()
	f.bare("mv state2 kept").exits(0)
	f.startNode(2)
	eventually(t, func() bool { return strings.Contains(f.nodes[2].stderr.String(), "never synced") }, f.nodes[2].stderr.String)
	equal(t, "a node that has never synced refuses", f.connect(2, 0, "10.10.0.2:7") == nil, true)
	f.nodes[2].stop()
	f.bare("rm -r state2; mv kept state2").exits(0)
	f.startNode(2)
	f.awaitNode(2, "etcd")
	f.awaitKilled(3, 2)

	mend()
	for _, client := range []int{1, 3, 4} {
		f.awaitKilled(client, 0, 1, 2)
	}
	f.awaitReleased(2, 0, 1, 2)
}

func TestStoredSharedStateOfVersion1Holds(t *testing.T) {
	f := newFleet(t, fleetPolicy)
	f.echoes("10.10.0.1:7", "10.10.0.2:7")
	stored, err := os.ReadFile("testdata/state-v1-shared.json")
	check(t, err)
	f.nodes[2].stop()
	f.write("state2/state.json", string(stored))
	mend := f.cutOff(2)
	f.startNode(2)
	f.awaitNode(2, "etcd")
	f.awaitKilled(3, 2)
	mend()
	f.awaitKilled(1, 0, 1, 2)
	f.awaitKilled(3, 0, 1, 2)
	f.awaitReleased(2, 0, 1, 2)
}

func TestEtcdOffLoopbackNeedsMutualTLS(t *testing.T) {
	l := newLab(t)
	const serve = "postern serve --allow a.test --listen-proxy 127.0.0.1:3128 "
	l.bare(serve+"--etcd http://192.0.2.1:2379").exits(125, "needs mutual TLS")
	l.bare(serve+"--etcd https://192.0.2.1:2379").exits(125, "needs mutual TLS")
	l.bare(serve+"--etcd https://192.0.2.1:2379 --etcd-cert none --etcd-key none").exits(125, "must name a certificate")
	l.bare(serve+"--etcd-ca ca.pem").exits(125, "add --etcd")
	l.reached("", "192.0.2.1")
}

// BenchmarkFleet times each kill from the packet that trips it to the reset of the client's flow at the last of the other nodes.
func BenchmarkFleet(b *testing.B) {
	const clients, kills = 2000, 400
	f := newFleet(b, fleetPolicy)
	f.echoes("10.10.0.1:7")
	flows := make([][]net.Conn, clients)
	for client := range flows {
		for node := 1; node < 3; node++ {
			flows[client] = append(flows[client], f.connect((client+node)%3, client, "10.10.0.1:7"))
		}
	}
	revision := func() float64 {
		said := f.bare(`curl -sS --cacert etcd.pem --cert etcd.pem -d '{"key":"AA=="}' ` + memberURL(0) + "/v3/kv/range").stdout.String()
		var reply struct {
			Header struct {
				Revision float64 `json:"revision,string"`
			}
		}
		check(b, json.Unmarshal([]byte(said), &reply))
		return reply.Header.Revision
	}
	start := revision()
	time.Sleep(3 * time.Second)
	b.ReportMetric((revision()-start)/3, "idle-writes/s")

	var spread []time.Duration
	start, began := revision(), time.Now()
	for client := range kills {
		tripped := time.Now()
		f.connect(client%3, client, "10.10.9.9:7")
		wasReset(b, flows[client]...)
		spread = append(spread, time.Since(tripped))
	}
	took, writes := time.Since(began), revision()-start
	alive(b, flows[clients-1]...)
	b.ReportMetric(percentile(spread, 50), "p50-ms")
	b.ReportMetric(percentile(spread, 99), "p99-ms")
	b.ReportMetric(writes/kills, "writes/kill")
	b.ReportMetric(writes/took.Seconds(), "writes/s")
}
