package e2e

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/judge"
	"postern/internal/lab/testlab"
	"postern/internal/test/dice"
	"postern/rules"
)

// court is a policy in force, its clients, and a world that answers at every address.
type court struct {
	*rig
	zone    *testlab.Resolver
	scope   []string
	enacted *rules.Policy
	// approvals holds each client's.
	approvals [2]judge.Approvals
	// heard has a line for each connection that brought bytes to a server. Each reply is a stream, which goes on once goOn is closed.
	heard *output
	goOn  chan struct{}
	live  []*call
	// expected holds the refusals that the trials have accounted for, which are among the first foreseen. No packet may reach shut.
	expected []audit.Decision
	foreseen int
	shut     []string
}

func newCourt(t *testing.T, mode string, scope []string) *court {
	c := &court{rig: newRig(t, mode, 2), scope: scope, approvals: [2]judge.Approvals{{}, {}}, heard: new(output), goOn: make(chan struct{})}
	var err error
	c.zone, err = c.ServeDNS(dice.ZoneServer)
	check(t, err)
	authority, err := inspect.NewAuthority()
	check(t, err)
	c.write(c.base+"/world.pem", string(authority.Certificate()))
	certificates := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		name, _ := rules.ParseName(cmp.Or(hello.ServerName, "nameless.test"))
		return authority.Leaf(name)
	}}
	for _, port := range []string{"22", "80", "443", "8005"} {
		for _, every := range []string{"0.0.0.0:", "[::]:"} {
			check(t, c.ServeTCP(every+port, func(conn *net.TCPConn) { c.answer(conn, certificates) }))
		}
	}
	return c
}

// prefixed is a connection of which some bytes have been read already.
type prefixed struct {
	net.Conn
	from io.Reader
}

func (p prefixed) Read(buffer []byte) (int, error) { return p.from.Read(buffer) }

func (c *court) answer(conn net.Conn, certificates *tls.Config) {
	buffer := make([]byte, 1<<14)
	n, _ := conn.Read(buffer)
	if n > 0 && buffer[0] == 0x16 {
		conn = tls.Server(prefixed{conn, io.MultiReader(strings.NewReader(string(buffer[:n])), conn)}, certificates)
		n, _ = conn.Read(buffer)
	}
	if n > 0 {
		fmt.Fprintln(c.heard, conn.LocalAddr())
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7\r\nwelcome\r\n")
		<-c.goOn
		fmt.Fprint(conn, "4\r\nmore\r\n")
	}
}

// enact writes the policy that the next boot or reload puts in force.
func (c *court) enact(text string) {
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Log(c.scope, "\n", text)
		}
	})
	c.flags = []string{c.policy(text + `upstream { ca_file = "world.pem" }`)}
	for _, network := range c.scope {
		c.flags = append(c.flags, "--scope="+network)
	}
	var err error
	c.enacted, err = rules.Load(rules.Input{Paths: []string{c.base + "/policy.hcl"}, Scope: c.scope})
	check(c.t, err)
}

func (c *court) approved(t dice.Trial) judge.Approvals {
	return c.approvals[(t.Client-1)%len(c.clients)]
}

func typeOf(a netip.Addr) uint16 {
	if a.Is6() {
		return dns.TypeAAAA
	}
	return dns.TypeA
}

// publish has the trial's name lead to its address.
func (c *court) publish(t dice.Trial) {
	if t.Name != "" {
		record := fmt.Sprintf("%s. 0 %s %s", t.Name, dns.Type(typeOf(t.Address)), t.Address)
		c.Resolver.Set(record)
		c.zone.Set(record)
	}
}

// resolve returns the address that a lookup gave, if any, and checks which upstream saw the name.
func (c *court) resolve(t dice.Trial) (found netip.Addr) {
	in := *c.client(t.Client)
	if in.resolver = "198.51.100.1:53"; t.Address.Is6() {
		in.resolver = "[2001:db8:1::53]:53"
	}
	public, private := len(c.Resolver.Queries()), len(c.zone.Queries())
	conn, err := in.dial(unix.SOCK_DGRAM, in.resolver)
	check(c.t, err)
	defer conn.Close()
	check(c.t, (&dns.Conn{Conn: conn}).WriteMsg(new(dns.Msg).SetQuestion(t.Name+".", typeOf(t.Address))))
	c.untilKilled(conn, func() {
		if reply, err := (&dns.Conn{Conn: conn}).ReadMsg(); err == nil && len(reply.Answer) == 1 {
			found = netip.MustParseAddr(dns.Field(reply.Answer[0], 1))
		}
	})
	inZone, inPolicy := strings.HasSuffix(t.Name, ".corp.test"), strings.HasSuffix(t.Name, ".lab.test")
	public, private = len(c.Resolver.Queries())-public, len(c.zone.Queries())-private
	if public > 0 && (inZone || inPolicy) || private > 0 && !inZone {
		c.t.Fatalf("%+v: the wrong upstream was asked", t)
	}
	if public+private > 0 { // only its answer may have been refused
		equal(c.t, fmt.Sprintf("%+v: an upstream saw the name, and its verdict", t), c.follow(t, nil)[0].Verdict, rules.Allow)
	}
	return found
}

// call is a trial under way, and what has come back over its TCP.
type call struct {
	dice.Trial
	conn  net.Conn
	reply string
	plan  judge.Plan
}

// await reads until the text or a refusal comes, and reports whether it was the text.
func (made *call) await(text string, limit time.Duration) bool {
	_ = made.conn.SetReadDeadline(time.Now().Add(limit))
	buffer := make([]byte, 1<<12)
	for err := error(nil); err == nil && !strings.Contains(made.reply, text) && !strings.Contains(made.reply, " 403 "); {
		var n int
		n, err = made.conn.Read(buffer)
		made.reply += string(buffer[:n])
	}
	return strings.Contains(made.reply, text)
}

func (c *court) send(t dice.Trial, to netip.Addr) *call {
	made, in, at := &call{Trial: t}, c.client(t.Client), netip.AddrPortFrom(to, uint16(t.Port)).String()
	if t.Protocol == "icmp" {
		c.ping(in, to)
		return made
	}
	if t.Protocol == "udp" {
		conn, err := in.dial(unix.SOCK_DGRAM, at)
		check(c.t, err)
		fmt.Fprint(conn, "x")
		return made
	}
	if t.Via != "" {
		at = c.proxy()
	}
	conn, err := c.dialUntilKilled(in, at)
	if err != nil {
		return made
	}
	c.t.Cleanup(func() { _ = conn.Close() })
	made.conn = conn
	c.untilKilled(conn, made.speak)
	return made
}

func (made *call) speak() {
	authority, host, target := fmt.Sprint(made.Host(), ":", made.Port), strings.Trim(made.Host(), "[]"), made.Path
	switch made.Via {
	case "get":
		target = "http://" + authority + made.Path
	case "connect":
		fmt.Fprint(made.conn, connect(authority))
		if !made.await("established\r\n\r\n", patience) {
			return
		}
	case "socks":
		fmt.Fprint(made.conn, "\x05\x01\x00\x05\x01\x00\x03"+string([]byte{byte(len(host))})+host+string([]byte{byte(made.Port >> 8), byte(made.Port)}))
		if !made.await("\x05\x00\x05\x00", patience) {
			return
		}
	}
	request := made.Method + " " + target + " HTTP/1.1\r\nHost: " + authority + "\r\n\r\n"
	switch made.Speaks {
	case "raw":
		request = "\x00raw\n"
	case "tls":
		made.conn = tls.Client(made.conn, &tls.Config{ServerName: made.Name, InsecureSkipVerify: true})
	}
	fmt.Fprint(made.conn, request)
	made.await("welcome", patience)
}
