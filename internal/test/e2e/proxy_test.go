package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const accessDenied = "\x15\x03\x03\x00\x02\x02\x31"

func connect(target string) string {
	return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
}

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

// shared has a.test and evil.test on one address, and b.test on another. All but evil.test are allowed.
func shared(t *testing.T) (*lab, *inside) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "evil.test. A 203.0.113.1", "b.test. A 203.0.113.2")
	in := l.enter(l.policy(`allow "ours" {
		  domains = ["a.test", "b.test"]
		  ports   = [80, 443, 8080]
		}`))
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	in.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.2")
	return l, in
}

func TestStatedNameMustBeAllowedAndPinnedThere(t *testing.T) {
	l, in := shared(t)
	seen := l.sink("203.0.113.1:80", "203.0.113.1:443", "203.0.113.1:8080")
	for _, port := range []string{"443", "80", "8080"} {
		at := "203.0.113.1:" + port
		equal(t, "a neighbour", in.say(at, hello(t, "evil.test")), accessDenied)
		equal(t, "an allowed name of another address", in.say(at, hello(t, "b.test")), accessDenied)
		contains(t, in.say(at, get("/", "evil.test")), "403", "Postern-Reason: no_rule")
		contains(t, in.say(at, "G", "ET / HT", "TP/1.1\r\nHost: b.test\r\n\r\n"), "403", "Postern-Rule: ours", "reason name_mismatch")
		contains(t, in.say(at, get("http://evil.test/", "a.test")), "403")
		contains(t, in.say(at, get("/", "203.0.113.2")), "403")
		contains(t, in.say(at, get("/", "a.test\r\nHost: evil.test")), "400")
		contains(t, in.say(at, "\r\n"+get("/", "evil.test")), "400")
		contains(t, in.say(at, connect("a.test:443")), "403")
		if port == "80" {
			equal(t, "no server name", in.say(at, hello(t, "")), accessDenied)
			equal(t, "another protocol", in.say(at, "SSH-2.0-x\r\n"), "")
			contains(t, in.say(at, "GET / HTTP/1.0\r\n\r\n"), "403", "name_required")
			contains(t, in.say(gateProxy, get("http://203.0.113.1/", "a.test")), "403", "name_required")
			contains(t, in.say(gateProxy, connect("203.0.113.1:443")), "403", "name_required")
			l.reached("", "203.0.113.1")
		}
	}
	slow := in.tcp("203.0.113.1:8080")
	fmt.Fprint(slow, "GE")
	eventually(t, func() bool { return seen.String() == "GE" }, seen.String)
	fmt.Fprint(slow, get("/", "evil.test")[2:])
	if _, err := io.ReadAll(slow); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("a request that dawdles: %v", err)
	}
	for _, name := range []string{"evil.test", "b.test"} {
		equal(t, "another name in a tunnel", in.say(gateProxy, connect("a.test:443")+hello(t, name)), established+accessDenied)
		contains(t, in.say(gateProxy, connect("a.test:80")+get("/", name)), established+"HTTP/1.1 403")
	}
	equal(t, "bytes at the server", seen.String(), "GE")

	good := hello(t, "A.test")
	for _, at := range []string{"203.0.113.1:443", "203.0.113.1:8080"} {
		equal(t, "the right name", in.say(at, good), fmt.Sprint("got ", len(good)))
	}
	equal(t, "bytes sent with CONNECT", in.say(gateProxy, connect("a.test:443")+good), fmt.Sprint(established, "got ", len(good)))
	equal(t, "a pinned address as the target", in.say(gateProxy, connect("203.0.113.1:8080")+good), fmt.Sprint(established, "got ", len(good)))
	equal(t, "no name on another port", in.say("203.0.113.1:8080", "PING"), "got 4")
	for _, at := range []string{"203.0.113.1:80", "203.0.113.1:8080", gateProxy} {
		in.say(at, get("http://a.test/by/"+at, "a.test"))
		eventually(t, func() bool { return strings.Contains(seen.String(), "/by/"+at+" ") }, seen.String)
	}
	in.leave()
	l.reached("203.0.113.1:443", "203.0.113.2")
	l.audited("kind=flow name=b.test reason=name_mismatch port=443", "kind=http name=evil.test verdict=deny", "kind=http reason=malformed", "reason=name_required")
}

func TestEachRequestOfAConnectionIsJudged(t *testing.T) {
	l, in := shared(t)
	seen := l.web("203.0.113.1:80", "203.0.113.1:8080")
	for _, at := range []string{"203.0.113.1:80", "203.0.113.1:8080"} {
		contains(t, in.say(at, get("/1", "a.test")+get("/2?token=hunter2", "A.TEST.")+get("/3", "evil.test")+get("/4", "a.test")), "hello a.test/1", "hello A.TEST./2", "403")
	}
	contains(t, in.say(gateProxy, get("http://a.test/1", "evil.test")+get("http://evil.test/3", "a.test")), "hello a.test/1", "403")
	equal(t, "requests", seen.String(), "a.test/1\nA.TEST./2\na.test/1\nA.TEST./2\na.test/1\n")
	in.leave()
	if log := l.read(l.base + "/audit.jsonl"); strings.Contains(log, "hunter2") {
		t.Errorf("a query string is in the log:\n%s", log)
	}
	l.asked("a.test b.test")
}

func TestAddressRuleStillHonoursADenyByName(t *testing.T) {
	l := newLab(t)
	seen := l.web("10.10.11.5:80", "10.10.11.5:8080")
	l.sink("10.10.11.5:443")
	in := l.enter("--allow=10.10.11.0/24", l.policy(`deny "admin" { domains = ["admin.test"] }`))
	contains(t, in.say("10.10.11.5:80", get("/", "admin.test")), "403", `rule "admin"`)
	equal(t, "TLS", in.say("10.10.11.5:443", hello(t, "admin.test")), accessDenied)
	equal(t, "requests", seen.String(), "")
	contains(t, in.say("10.10.11.5:80", get("/", "other.test")), "hello other.test/")
	contains(t, in.say("10.10.11.5:80", "GET / HTTP/1.0\r\n\r\n"), "200")
	contains(t, in.say("10.10.11.5:8080", get("/", "admin.test")), "hello admin.test/")
	equal(t, "no name", in.say("10.10.11.5:443", "\x00abc"), "got 4")
	equal(t, "allowed requests", seen.String(), "other.test/\n10.10.11.5:80/\nadmin.test/\n")
	other := hello(t, "other.test")
	equal(t, "TLS with another name", in.say("10.10.11.5:443", other), fmt.Sprint("got ", len(other)))
}

func TestClientHelloGetsOneVerdictHoweverItIsSplit(t *testing.T) {
	l, in := shared(t)
	l.sink("203.0.113.1:443")
	record := func(body string) string {
		return "\x16\x03\x01" + string([]byte{byte(len(body) >> 8), byte(len(body))}) + body
	}
	for name, allowed := range map[string]bool{"a.test": true, "evil.test": false} {
		whole := hello(t, name)
		for _, cut := range []int{1, 2, 5, 6, 9, 44, 130, 1000, 1400, len(whole) - 6} {
			for _, pieces := range [][]string{{whole[:cut], whole[cut:]}, {record(whole[5 : 5+cut]), record(whole[5+cut:])}} {
				want := accessDenied
				if allowed {
					want = fmt.Sprint("got ", len(pieces[0]+pieces[1]))
				}
				equal(t, fmt.Sprint(name, " cut at ", cut), in.say("203.0.113.1:443", pieces...), want)
			}
		}
	}
}

func TestOddSpellingsOfAHost(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.sink("203.0.113.1:443", "203.0.113.2:443", "[2001:db8:1::2]:443", "203.0.113.66:443")
	in := l.enter("--allow=*", "--allow=203.0.113.0/24", "--allow=2001:db8:1::/48", l.policy(`
		deny "name" { domains = ["evil.test"] }
		deny "address" { cidrs = ["203.0.113.66"] }`))
	for _, host := range []string{"A.Test.", "203.0.113.2", "[::ffff:203.0.113.2]", "[2001:DB8:1:0::2]"} {
		equal(t, host, in.say(gateProxy, connect(host+":443")+"\x00"), established+"got 1")
	}
	for _, host := range []string{
		"EVIL.test.", "evil.test..", "[evil.test]", "[::ffff:cb00:7142]", "3405803842", "0xcb007142", "0313.0.0161.0102", "203.0.28994",
		"203.0.113.66.", "[203.0.113.66]", "[64:ff9b::203.0.113.66]", "[::ffff:203.0.113.66%25eth0]", "a.test@203.0.113.66", "",
	} {
		if reply := in.say(gateProxy, connect(host+":443")+"\x00"); !strings.HasPrefix(reply, "HTTP/1.1 40") {
			t.Errorf("%q: %q", host, reply)
		}
	}
	l.reached("203.0.113.2", "203.0.113.66 64:ff9b::203.0.113.66")
	l.asked("a.test")
}

func TestRefusalReadsTheSameAtEveryLayer(t *testing.T) {
	l := newLab(t)
	policy := l.policy(`deny "telemetry" { domains = ["evil.test"] }`)
	l.web("10.10.11.5:80")
	const line = `refused by postern: a deny rule matches (rule "telemetry", reason deny_rule)`
	for _, script := range []string{"dig evil.test", "curl -s -x $POSTERN_PROXY evil.test", "curl -s -H 'Host: evil.test' 10.10.11.5"} {
		l.run(script, policy, "--allow=10.10.11.5").exits(0, line, `change rule "telemetry" at `+l.base+"/policy.hcl:1:1")
		l.audited("verdict=deny rule=telemetry reason=deny_rule name=evil.test")
	}
	l.bare("postern policy explain --json "+policy+" evil.test:80").exits(1, `"verdict":"deny","rule":"telemetry","reason":"deny_rule"`)
	l.run("curl -si -x $POSTERN_PROXY 10.10.11.6", "--allow=10.10.11.6").exits(0, "502 Bad Gateway", "connection refused")
}

// everyWay calls try with a connection, and the target to write in a request, for each way that HTTP can take.
func everyWay(in *inside, try func(conn *net.TCPConn, replies *bufio.Reader, target string)) {
	for _, way := range [][3]string{
		{"203.0.113.1:80", "", "/"}, {"203.0.113.1:8080", "", "/"}, {gateProxy, "", "http://a.test/"}, {gateProxy, connect("a.test:80"), "/"},
	} {
		conn := in.tcp(way[0])
		replies := bufio.NewReader(conn)
		if fmt.Fprint(conn, way[1]); way[1] != "" {
			_, err := replies.Discard(len(established))
			check(in.lab.t, err)
		}
		try(conn, replies, way[2])
		_ = conn.Close()
	}
}

func (l *lab) script(serve func(conn *net.TCPConn, requests *bufio.Reader, r *http.Request)) {
	for _, address := range []string{"203.0.113.1:80", "203.0.113.1:8080"} {
		check(l.t, l.ServeTCP(address, func(conn *net.TCPConn) {
			requests := bufio.NewReader(conn)
			if r, err := http.ReadRequest(requests); err == nil {
				serve(conn, requests, r)
			}
		}))
	}
}

func TestWebSocketLosesNoByte(t *testing.T) {
	l, in := shared(t)
	l.script(func(conn *net.TCPConn, requests *bufio.Reader, r *http.Request) {
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\nearly,", r.Header.Get("X-Protocol"))
		sent, _ := io.ReadAll(requests)
		fmt.Fprint(conn, "after ", string(sent))
	})
	upgrade := func(target, protocol string) string {
		return get(target, fmt.Sprintf("a.test\r\nConnection: Upgrade\r\nUpgrade: %s\r\nX-Protocol: %[1]s", protocol))
	}
	everyWay(in, func(conn *net.TCPConn, replies *bufio.Reader, target string) {
		fmt.Fprint(conn, upgrade(target, "websocket")+"one ")
		reply, err := http.ReadResponse(replies, nil)
		check(t, err)
		defer reply.Body.Close()
		equal(t, "status", reply.StatusCode, http.StatusSwitchingProtocols)
		fmt.Fprint(conn, "two")
		check(t, conn.CloseWrite())
		rest, err := io.ReadAll(replies)
		check(t, err)
		equal(t, "frames", string(rest), "early,after one two")
	})
	everyWay(in, func(conn *net.TCPConn, replies *bufio.Reader, target string) {
		fmt.Fprint(conn, upgrade(target, "h2c"))
		if rest, _ := io.ReadAll(replies); strings.Contains(string(rest), "early") {
			t.Errorf("an upgrade to HTTP/2 became a tunnel: %q", rest)
		}
	})
	in.leave().exits(0, "bad_reply", "--allow 203.0.113.1:8080")
}

func TestStreamsAreLiveAndAbortsAreErrors(t *testing.T) {
	l, in := shared(t)
	heads := []string{"Transfer-Encoding: chunked\r\n\r\n5\r\nevent\r\n", "Content-Length: 99\r\n\r\nevent", "\r\nevent"}
	next, received := make(chan string, 1), make(chan struct{})
	l.script(func(conn *net.TCPConn, _ *bufio.Reader, _ *http.Request) {
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n"+<-next)
		<-received
		_ = conn.SetLinger(0)
	})
	for _, head := range heads {
		everyWay(in, func(conn *net.TCPConn, replies *bufio.Reader, target string) {
			next <- head
			fmt.Fprint(conn, get(target, "a.test"))
			reply, err := http.ReadResponse(replies, nil)
			check(t, err)
			defer reply.Body.Close()
			_, err = io.ReadFull(reply.Body, make([]byte, len("event")))
			check(t, err)
			received <- struct{}{}
			if _, err := io.ReadAll(reply.Body); err == nil || os.IsTimeout(err) {
				t.Errorf("the abort arrived as %v", err)
			}
		})
	}
}

func TestSilentStreamIsNotCut(t *testing.T) {
	l, in := shared(t)
	// Longer than every time-out that the proxy has for a TCP flow's earlier stages.
	const silence = 65 * time.Second
	for _, address := range []string{"203.0.113.1:80", "203.0.113.1:8080"} {
		check(t, l.ServeTCP(address, func(conn *net.TCPConn) {
			_, _ = conn.Read(make([]byte, 1024))
			time.Sleep(silence)
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
		}))
	}
	var waiting sync.WaitGroup
	for at, request := range map[string]string{"203.0.113.1:80": get("/", "a.test"), gateProxy: get("http://a.test/", "a.test"), "203.0.113.1:8080": "\x00"} {
		conn := in.tcp(at)
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		waiting.Go(func() {
			fmt.Fprint(conn, request)
			status, _ := bufio.NewReader(conn).ReadString('\n')
			equal(t, at, status, "HTTP/1.1 200 OK\r\n")
		})
	}
	waiting.Wait()
}

func TestMessagesPassAsTheyWereSent(t *testing.T) {
	l, in := shared(t)
	l.script(func(conn *net.TCPConn, _ *bufio.Reader, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		echo := fmt.Sprint(r.RequestURI, r.Header, len(body))
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nAlt-Svc: h3=\"evil.test:443\"\r\nKeep-Alive: 5\r\nContent-Length: %d\r\n\r\n%s", len(echo), echo)
	})
	everyWay(in, func(conn *net.TCPConn, replies *bufio.Reader, target string) {
		fmt.Fprint(conn, "POST "+target+"a/../b%2F?q=%20 HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: x\r\nTE: gzip\r\nContent-Length: 1000000\r\n\r\n"+strings.Repeat("x", 1e6))
		check(t, conn.CloseWrite())
		reply, err := http.ReadResponse(replies, nil)
		check(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		check(t, err)
		equal(t, "what the server got", string(body), "/a/../b%2F?q=%20map[Content-Length:[1000000]] 1000000")
		equal(t, "reply headers", fmt.Sprint(reply.Header), fmt.Sprintf("map[Content-Length:[%d]]", len(body)))
	})
}

func TestServerLearnsThatItsClientHasGone(t *testing.T) {
	l, in := shared(t)
	arrived, noticed := make(chan struct{}), make(chan error)
	l.script(func(conn *net.TCPConn, requests *bufio.Reader, _ *http.Request) {
		arrived <- struct{}{}
		_ = conn.SetDeadline(time.Now().Add(patience / 3))
		_, err := requests.ReadByte()
		noticed <- err
	})
	everyWay(in, func(conn *net.TCPConn, _ *bufio.Reader, target string) {
		fmt.Fprint(conn, get(target, "a.test"))
		<-arrived
		check(t, conn.Close())
		equal(t, "what the server read", <-noticed, io.EOF)
	})
}

func TestServerThatSpeaksFirstIsHeard(t *testing.T) {
	l, in := shared(t)
	heard := make(chan struct{})
	check(t, l.ServeTCP("203.0.113.1:8080", func(conn *net.TCPConn) {
		fmt.Fprint(conn, "220 hi\n")
		_, _ = io.CopyN(conn, conn, 4)
		fmt.Fprint(conn, " bye")
		<-heard
		_ = conn.SetLinger(0)
	}))
	conn := in.tcp("203.0.113.1:8080")
	replies := bufio.NewReader(conn)
	greeting, err := replies.ReadString('\n')
	check(t, err)
	fmt.Fprint(conn, "HELO") // no newline, and the client waits
	_, err = replies.Peek(len("HELO bye"))
	close(heard)
	check(t, err)
	rest, err := io.ReadAll(replies)
	equal(t, "dialogue", greeting+string(rest), "220 hi\nHELO bye")
	equal(t, "the abort is a reset", errors.Is(err, unix.ECONNRESET), true)
}

func TestNameFallsBackToItsOtherAddress(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:99::1")
	l.web("203.0.113.1:443")
	l.run("dig +short a.test; curl -sS -6 --cacert ca.pem https://a.test/", "--allow=a.test").prints("203.0.113.1\nhello a.test/\n")
}

func TestTenThousandHalfClosesLeakNothing(t *testing.T) {
	l, in := shared(t)
	l.sink("203.0.113.1:8080")
	l.web("203.0.113.1:80")
	descriptors := func() int {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", in.Process.Pid))
		check(t, err)
		return len(open)
	}
	before := descriptors()
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for i := 0; i < 625 && !t.Failed(); i++ {
				equal(t, "raw", in.say("203.0.113.1:8080", "\x00ping"), "got 5")
				contains(t, in.say("203.0.113.1:80", get("/", "a.test")), "hello a.test/")
			}
		})
	}
	clients.Wait()
	eventually(t, func() bool { return descriptors() <= before }, func() string { return fmt.Sprint(descriptors(), " descriptors, from ", before) })
	in.leave().prints("ready\n")
	equal(t, "flows opened", l.count("kind=flow reason=allow_rule"), 10_000)
	equal(t, "flows closed", l.count("kind=flow reason=closed"), 10_000)
	var sent int64
	for _, r := range l.records() {
		if r.Port == 8080 {
			sent += r.BytesOut
		}
	}
	equal(t, "bytes out", sent, 5000*5)
}

func TestUDP(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	in := l.enter("--allow=udp://a.test:7", "--allow=udp://[2001:db8:1::1]:7-8", "--allow=udp://10.10.11.5:7-8")
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	for address, want := range map[string]error{
		"203.0.113.1:7": nil, "[2001:db8:1::1]:7": nil, "10.10.11.5:8": unix.ECONNREFUSED, "[2001:db8:1::1]:8": unix.ECONNREFUSED,
		"203.0.113.1:9": unix.EHOSTUNREACH, "[2001:db8:1::2]:7": unix.EACCES,
	} {
		if !strings.HasSuffix(address, ":8") {
			l.echoUDP(address)
		}
		conn, err := in.dial(unix.SOCK_DGRAM, address)
		check(t, err)
		for _, size := range []int{1, 0, 1400, 20_000} {
			_, err = conn.Write(make([]byte, size))
			check(t, err)
			if n, err := conn.Read(make([]byte, 1<<16)); !errors.Is(err, want) || err == nil && n != size {
				t.Errorf("%s, %d bytes: got %d, %v; want %v", address, size, n, err, want)
			}
		}
	}
	in.leave()
	l.reached("10.10.11.5:8", "203.0.113.1:9 2001:db8:1::2")
	l.audited("protocol=udp name=a.test reason=closed bytes_out=21401 bytes_in=21401")
	equal(t, "refused datagrams", l.count("protocol=udp verdict=deny"), 8)
}

func TestLastBytesOfACommandAreDelivered(t *testing.T) {
	l := newLab(t)
	seen := new(output)
	check(t, l.ServeTCP("10.10.11.5:9", func(conn *net.TCPConn) {
		time.Sleep(300 * time.Millisecond) // a slow reader, so that bytes pile up in the supervisor
		_, _ = io.Copy(seen, conn)
	}))
	l.run("head -c 8000000 /dev/zero > /dev/tcp/10.10.11.5/9; echo x > /dev/udp/10.10.11.5/514", "--allow=10.10.11.5").prints("")
	eventually(t, func() bool { return len(seen.String()) == 8_000_000 }, func() string { return fmt.Sprint(len(seen.String()), " bytes arrived") })
	l.reached("10.10.11.5:514", "")
}

func TestUploadThatIsGivenUpIsNotMistakenForWhole(t *testing.T) {
	l := newLab(t)
	read, ended := make(chan struct{}), make(chan error)
	check(t, l.ServeTCP("10.10.11.5:9", func(conn *net.TCPConn) {
		<-read
		_, err := io.Copy(io.Discard, conn)
		ended <- err
	}))
	p := l.start(l.wrap([]string{"--allow=10.10.11.5"}, "bash", "-c", "timeout 1 cat /dev/zero > /dev/tcp/10.10.11.5/9; echo sent"))
	p.await("sent")
	eventually(t, func() bool { return len(children(children(p.Process.Pid)[0])) == 0 }, func() string { return "the command still runs" })
	// Until the supervisor has learned that the command has ended, it takes the signal to be the command's.
	eventually(t, func() bool {
		check(t, p.Process.Signal(unix.SIGINT))
		return hasEnded(p.Process.Pid)
	}, p.stderr.String)
	p.wait().exits(0, "did not take the last bytes")
	close(read)
	serversWereReset(t, ended, 1)
}
