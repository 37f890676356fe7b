package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"postern/internal/net/netns"
)

// post is a request that moves its connection from the proxy's express path to its general one.
const post = "POST http://a.test/plain HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\nx"

// canned serves, to each request, the reply that its path names. It keeps the requests' heads, and counts connections.
func (l *lab) canned(address string, replies map[string]string) (heads, connections *output) {
	heads, connections = new(output), new(output)
	check(l.t, l.ServeTCP(address, func(conn *net.TCPConn) {
		fmt.Fprint(connections, "+")
		for requests := bufio.NewReader(conn); ; {
			r, err := http.ReadRequest(requests)
			if err != nil {
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprintln(heads, r.Method, r.Host, r.RequestURI, r.Header)
			reply, hangUp := strings.CutSuffix(replies[r.URL.Path], "<close>")
			if _, _ = io.WriteString(conn, reply); hangUp {
				return
			}
		}
	}))
	return heads, connections
}

// asSeen sends a request, and gives all that a client could make of the reply.
func asSeen(conn net.Conn, replies *bufio.Reader, request string) string {
	_, _ = io.WriteString(conn, request)
	method, _, _ := strings.Cut(request, " ")
	reply, err := http.ReadResponse(replies, &http.Request{Method: method})
	if err == nil && reply.StatusCode == http.StatusEarlyHints {
		_ = reply.Body.Close()
		reply, err = http.ReadResponse(replies, &http.Request{Method: method})
	}
	if err != nil {
		return "no reply"
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.Header.Del("Date"); err != nil {
		return "no reply"
	}
	return fmt.Sprint(reply.StatusCode, " ", reply.Header, " ", string(body), " ", reply.Trailer)
}

func TestBothWaysOfForwardingAgree(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	const ok = "HTTP/1.1 200 OK\r\n"
	heads, _ := l.canned("203.0.113.1:80", map[string]string{
		"/plain":   ok + "Content-Length: 2\r\nX-A: 1\r\nX-A: 2\r\n\r\nhi",
		"/hops":    ok + "Content-Length: 2\r\nConnection: X-B, Content-Length\r\nX-B: 1\r\nKeep-Alive: 5\r\nAlt-Svc: h3=\":443\"\r\n\r\nhi",
		"/chunks":  ok + "Transfer-Encoding: chunked\r\nContent-Length: 9\r\nTrailer: X-T\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\nX-T: 1\r\n\r\n",
		"/old":     "HTTP/1.0 200 OK\r\n\r\nhi<close>",
		"/head":    ok + "Content-Length: 2\r\n\r\n",
		"/empty":   "HTTP/1.1 204 No Content\r\n\r\n",
		"/hints":   "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok + "Content-Length: 2\r\n\r\nhi",
		"/short":   ok + "Content-Length: 9\r\n\r\nhi<close>",
		"/torn":    ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n<close>",
		"/twofold": ok + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
		"/switch":  "HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n\r\n",
		"/noise":   "SSH-2.0-x\r\n<close>",
	})
	in := l.enter("--allow=a.test")
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	ask := func(path, more string) string {
		return "GET http://a.test" + path + " HTTP/1.1\r\nHost: a.test\r\n" + more + "\r\n"
	}
	for request, want := range map[string]string{
		ask("/plain?a=%2f;b", "Proxy-Authorization: x\r\nConnection: X-C\r\nX-C: 1\r\nTE: trailers\r\nX-D: 1\r\n"): "200 map[Content-Length:[2] X-A:[1 2]] hi",
		ask("/plain", "Connection: close\r\n"): "200", ask("/hops", ""): "200 map[Content-Length:[2]] hi",
		ask("/chunks", ""): "200 map[] hi map[X-T:[1]]", ask("/old", ""): "200 map[] hi", ask("/empty", ""): "204", ask("/hints", ""): "200",
		ask("/short", ""): "no reply", ask("/torn", ""): "no reply", ask("/twofold", ""): "no reply", ask("/switch", ""): "no reply", ask("/noise", ""): "no reply",
		ask("/plain", "X-E : 1\r\n"): "400", ask("/plain", "Host: evil.test\r\n"): "400", "GET http://a.test/plain HTTP/1.1\r\n\r\n": "400",
		get("http://evil.test/plain", "a.test"): "403", "HEAD /head HTTP/1.1\r\nHost: a.test\r\n\r\n": "200 map[Content-Length:[2]]  ",
	} {
		var seen, sent [2]string
		for i := range seen {
			conn := in.tcp("203.0.113.1:80")
			replies := bufio.NewReader(conn)
			contains(t, asSeen(conn, replies, []string{ask("/plain", ""), post}[i]), "200")
			before := len(heads.String())
			seen[i] = asSeen(conn, replies, request)
			sent[i] = heads.String()[before:]
			_ = conn.Close()
		}
		if seen[0] != seen[1] || sent[0] != sent[1] || !strings.HasPrefix(seen[0], want) || want[0] == '4' && sent[0] != "" {
			t.Errorf("%q: the client saw %q, want %q, and the server %q", request, seen, want, sent)
		}
	}
}

func TestEachRequestOfAConnectionReachesItsOwnServer(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2")
	reply := func(body string) string { return "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n" + body }
	_, toA := l.canned("203.0.113.1:80", map[string]string{"/plain": reply("a"), "/last": reply("a<close>"), "/more": reply("a") + reply("z")})
	l.canned("203.0.113.2:80", map[string]string{"/plain": reply("b")})
	in := l.enter("--allow=a.test", "--allow=b.test")
	from := func(url string) string { return get("http://"+url, "any.test") }
	for _, c := range []struct {
		requests     []string
		bodies, dial string
	}{
		{[]string{from("a.test/plain"), from("a.test/plain"), post}, "aaa", "+"},
		{[]string{from("a.test/plain"), from("b.test/plain"), post}, "aba", "++"},
		{[]string{from("a.test/last"), from("a.test/plain")}, "aa", "++"},
		{[]string{from("a.test/more"), from("a.test/plain")}, "aa", "++"},
		{[]string{from("a.test/plain") + from("b.test/plain") + post, "", ""}, "aba", "++"},
	} {
		conn, before, bodies := in.tcp(gateProxy), len(toA.String()), ""
		replies := bufio.NewReader(conn)
		for _, request := range c.requests {
			bodies += strings.TrimSuffix(strings.TrimPrefix(asSeen(conn, replies, request), "200 map[Content-Length:[1]] "), " map[]")
		}
		_ = conn.Close()
		equal(t, fmt.Sprintf("%q", c.requests), bodies+toA.String()[before:], c.bodies+c.dial)
	}
}

// Bulk flows share pipes. There are more flows here than pipes, and some are reset with bytes under way.
func TestBulkFlowsKeepTheirBytesApart(t *testing.T) {
	const flows, size = 24, 4 << 20
	l := newLab(t)
	l.echoes("10.10.11.5:7")
	in := l.enter("--allow=10.10.11.5")
	r := &rig{lab: l, supervisor: in.process}
	idle := r.descriptors()
	for round := range 2 {
		var all sync.WaitGroup
		for i := range flows {
			conn, sent := in.tcp("10.10.11.5:7"), make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{byte(round), byte(i)}).Read(sent)
			all.Go(func() { _, _ = conn.Write(sent) })
			all.Go(func() {
				defer conn.Close()
				got := make([]byte, size>>(i%2*4)) // closing before the end resets the flow
				if _, err := io.ReadFull(conn, got); err != nil || !bytes.HasPrefix(sent, got) {
					t.Errorf("flow %d got other bytes back: %v", i, err)
				}
			})
		}
		all.Wait()
	}
	r.descriptorsFallTo(idle) // no pipe is kept
	in.leave().exits(0)
	var counted int64
	for _, record := range l.records() {
		counted += record.BytesIn
	}
	equal(t, "the log counts the bytes of the whole flows, and no more than were sent", counted > flows*size && counted <= 2*flows*size, true)
}

func TestFlowsToDifferentServersShareTheHostsPorts(t *testing.T) {
	l := newLab(t)
	check(t, l.Host.Do(func() error { return netns.Set("ipv4/ip_local_port_range=40000 40003") }))
	in := l.enter("--allow=10.10.11.0/24")
	for i := range 20 {
		address := fmt.Sprintf("10.10.11.%d:7", i+1)
		l.echoes(address)
		alive(t, in.tcp(address))
	}
}
