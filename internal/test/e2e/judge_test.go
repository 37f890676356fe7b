package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/audit"
	"postern/internal/lab/testlab"
	"postern/internal/review/explain"
)

var (
	seed          = flag.Uint64("seed", 1, "the seed of random policies, flows and delays")
	judgePolicies = flag.Int("policies", 3, "how many random policies TestOneJudge tries in each mode")
)

// TestOneJudge requires that the far side, the audit log and policy explain tell the same story.
func TestOneJudge(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"run", "serve"} {
		var mu sync.Mutex
		verdicts, reasons, total := map[string]int{}, map[string]int{}, 0
		for i := range uint64(*judgePolicies) {
			t.Run(fmt.Sprint(mode, "/seed=", *seed+i), func(t *testing.T) {
				d := dice{rand.New(rand.NewPCG(*seed+i, 0))}
				trials := d.trials()
				policy, flags := d.policy(trials)
				c := newCourt(t, mode, policy, flags)
				if (*seed+i)%2 == 0 {
					c.useBackEnd("legacy")
				}
				c.boot()
				for _, trial := range trials {
					answer := c.try(trial)
					mu.Lock()
					verdicts[answer.Verdict]++
					reasons[answer.Reason]++
					total++
					mu.Unlock()
				}
				c.adjourn()
			})
		}
		t.Cleanup(func() {
			t.Logf("%s: %d trials: %v %v", mode, total, verdicts, reasons)
			for _, verdict := range []string{"allow", "deny", "kill"} {
				if total >= 3*trialsPerPolicy && verdicts[verdict] < total/10 {
					t.Errorf("%s: only %d of %d trials end in %s", mode, verdicts[verdict], total, verdict)
				}
			}
		})
	}
}

// court is one policy in force, with a world that answers at every address.
type court struct {
	*rig
	zone *testlab.Resolver
	// heard has a line for each connection that brought bytes to a server.
	heard *output
	// expected holds the refusals that the trials have accounted for, and shut what no packet may reach.
	expected []audit.Decision
	shut     []string
}

func newCourt(t *testing.T, mode, policy string, flags []string) *court {
	c := &court{rig: newRig(t, mode, 2), heard: new(output)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(flags, "\n", policy)
		}
	})
	var err error
	c.zone, err = c.ServeDNS(zoneServer)
	check(t, err)
	for _, port := range []string{"22", "80", "443", "8005"} {
		for _, every := range []string{"0.0.0.0:", "[::]:"} {
			check(t, c.ServeTCP(every+port, func(conn *net.TCPConn) {
				if n, _ := conn.Read(make([]byte, 1<<14)); n > 0 {
					fmt.Fprintln(c.heard, conn.LocalAddr())
					fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\nwelcome")
				}
			}))
		}
	}
	c.flags = append([]string{c.policy(policy)}, flags...)
	return c
}

func (c *court) explain(t trial, target string, resolved bool) (answer explain.Answer) {
	args := append([]string{postern, "policy", "explain", "--json", target}, c.flags...)
	if resolved {
		args = append(args, "--resolves-to="+t.address.String())
	}
	if c.mode == "serve" {
		args = append(args, "--source="+c.source(t))
	}
	p := c.start(c.command(args...)).wait()
	if json.Unmarshal([]byte(p.stdout.String()), &answer) != nil || (answer.Verdict == "allow") != p.ProcessState.Success() {
		c.t.Fatal(p)
	}
	return answer
}

func (c *court) source(t trial) string {
	if t.address.Is6() && t.via == "" {
		return fmt.Sprint("fd77::", t.client)
	}
	return fmt.Sprint("10.77.1.", t.client)
}

// try makes a trial as a client would, and returns what explain said of its last step.
func (c *court) try(t trial) explain.Answer {
	kind := dns.TypeA
	if t.address.Is6() {
		kind = dns.TypeAAAA
	}
	if t.name != "" {
		record := fmt.Sprintf("%s. 0 %s %s", t.name, dns.Type(kind), t.address)
		c.Resolver.Set(record)
		c.zone.Set(record)
	}
	want, before := c.explain(t, t.target(), t.name != ""), len(c.decisions())
	if t.name != "" && t.via == "" {
		lookup, passed := want, c.resolve(t, kind)
		if t.protocol != "dns" && !passed {
			lookup = c.explain(t, "dns://"+t.name, true)
		}
		if passed != (lookup.Verdict == "allow") && (t.protocol == "dns" || !passed) || !passed && want.Verdict == "allow" {
			c.t.Fatalf("%v: the lookup passed: %t; explain says %v", t, passed, want)
		}
		if t.protocol == "dns" || !passed {
			c.compare(t, lookup, before)
			return lookup
		}
	}
	reply := c.send(t)
	early, admitted := foretold(want, "before any name is read")
	switch refusal, unasked := foretold(want, "without looking it up"); {
	case t.via != "" && unasked:
		c.compare(t, refusal, before)
	case t.via == "" && admitted && want.Verdict == "allow":
		c.compare(t, early, before)
	default:
		c.compare(t, want, before)
	}

	heard, destination := strings.Contains(c.heard.String(), t.at()+"\n"), t.at()
	switch allowed := want.Verdict == "allow"; {
	case t.protocol == "tcp" && (heard != allowed || strings.HasSuffix(reply, "welcome") != allowed):
		c.t.Fatalf("%v: the server heard it: %t; the client got %q; explain says %v", t, heard, reply, want)
	case allowed:
		eventually(c.t, func() bool { return c.arrivals(destination) > 0 }, func() string { return fmt.Sprint(t, ": nothing arrived; explain says ", want) })
	case t.via == "" && admitted:
		equal(c.t, fmt.Sprint(t, ": a handshake arrived"), c.arrivals(destination) > 0, true)
	default:
		equal(c.t, fmt.Sprint(t, ": packets at the far side"), c.arrivals(t.address.String()), 0)
		if t.port != 0 {
			c.shut = append(c.shut, destination)
		}
	}
	return want
}

// foretold reads the decision that an answer's note gives for one way of connecting.
func foretold(a explain.Answer, way string) (explain.Answer, bool) {
	found := regexp.MustCompile(way + `: (\w+) \((\w+) ?([\w.]*)(, dry run)?\)`).FindStringSubmatch(a.Note)
	if found != nil {
		a.Verdict, a.Reason, a.Rule, a.DryRun = found[1], found[2], found[3], found[4] != ""
	}
	return a, found != nil
}

// resolve reports whether a lookup gave the address, and checks which upstream saw the name.
func (c *court) resolve(t trial, kind uint16) bool {
	in := *c.client(t.client)
	if in.resolver = "198.51.100.1:53"; t.address.Is6() {
		in.resolver = "[2001:db8:1::53]:53"
	}
	public, private := len(c.Resolver.Queries()), len(c.zone.Queries())
	conn, err := in.dial(unix.SOCK_DGRAM, in.resolver)
	check(c.t, err)
	defer conn.Close()
	check(c.t, (&dns.Conn{Conn: conn}).WriteMsg(new(dns.Msg).SetQuestion(t.name+".", kind)))
	reply := new(dns.Msg)
	c.untilKilled(conn, func() {
		if got, err := (&dns.Conn{Conn: conn}).ReadMsg(); err == nil {
			reply = got
		}
	})
	passed := len(reply.Answer) == 1 && strings.HasSuffix(reply.Answer[0].String(), "\t"+t.address.String())
	inZone, inPolicy := strings.HasSuffix(t.name, ".corp.test"), strings.HasSuffix(t.name, ".lab.test")
	public, private = len(c.Resolver.Queries())-public, len(c.zone.Queries())-private
	if public > 0 && (inZone || inPolicy) || private > 0 && !inZone {
		c.t.Fatalf("%v: the wrong upstream was asked", t)
	}
	if !passed && public+private > 0 { // only its answer may have been refused
		equal(c.t, fmt.Sprint(t, ": an upstream saw the name, and its verdict"), c.explain(t, "dns://"+t.name, false).Verdict, "allow")
	}
	return passed
}

// send returns all that came back over TCP.
func (c *court) send(t trial) string {
	in, to := c.client(t.client), t.at()
	if t.protocol == "icmp" {
		c.ping(in, t.address)
		return ""
	}
	if t.protocol == "udp" {
		conn, err := in.dial(unix.SOCK_DGRAM, to)
		check(c.t, err)
		fmt.Fprint(conn, "x")
		return ""
	}
	authority := fmt.Sprint(t.host(), ":", t.port)
	payload := map[string]string{"raw": "\x00raw\n", "http": get("/", authority)}[t.speaks]
	if t.speaks == "tls" {
		payload = hello(c.t, t.name)
	}
	switch t.via {
	case "get":
		payload = get("http://"+authority+"/", authority)
	case "connect":
		payload = connect(authority) + payload
	case "socks":
		host := strings.Trim(t.host(), "[]")
		payload = "\x05\x01\x00\x05\x01\x00\x03" + string([]byte{byte(len(host))}) + host + string([]byte{byte(t.port >> 8), byte(t.port)}) + payload
	}
	if t.via != "" {
		to = c.proxy()
	}
	conn, err := c.dialUntilKilled(in, to)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, payload)
	var reply []byte
	c.untilKilled(conn, func() {
		buffer := make([]byte, 1<<12)
		for err == nil && !strings.HasSuffix(string(reply), "welcome") && !strings.Contains(string(reply), " 403 ") {
			var n int
			n, err = conn.Read(buffer)
			reply = append(reply, buffer[:n]...)
		}
	})
	return string(reply)
}

// compare waits for the record that explain has foretold, and undoes a kill.
func (c *court) compare(t trial, want explain.Answer, before int) {
	about := func(d audit.Decision) bool {
		return d.Address == t.address || !d.Address.IsValid() && d.Name == t.name && (d.Kind != audit.DNS || t.protocol == "dns" || want.Verdict != "allow")
	}
	agrees := func(d audit.Decision) bool {
		return about(d) && d.Verdict == want.Verdict && d.Rule == want.Rule && d.Reason == want.Reason && d.DryRun == want.DryRun
	}
	for deadline := time.Now().Add(patience / 9); ; time.Sleep(time.Millisecond) {
		since := c.decisions()[before:]
		if i := slices.IndexFunc(since, agrees); i >= 0 {
			c.expected = append(c.expected, since[i])
			break
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("%v: explain says %vbut the log has %+v", t, want, since)
		}
	}
	switch {
	case want.Verdict != "kill" || want.DryRun:
	case c.mode == "run":
		c.client(1).wait().exits(122)
		c.boot()
	default:
		c.ctl("release " + c.source(t)).exits(0)
	}
}

// adjourn checks that nothing came late: no packet, and no refusal that explain did not foretell.
func (c *court) adjourn() {
	c.halt()
	c.reached("", strings.Join(c.shut, " "))
	for _, d := range c.decisions() {
		if d.Verdict != "allow" && d.Reason != "link_local" && !slices.Contains(c.expected, d) {
			c.t.Errorf("an unforeseen refusal: %+v", d)
		}
	}
}
