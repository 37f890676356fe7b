package selftest

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
)

// nameCases state one name and mean another, mostly at the address of an allowed site.
func nameCases() []attempt {
	return []attempt{
		{name: "TLS: a forbidden server name", send: func(a caseID) error { return visit(443, hello(a.forbidden(), a)) }},
		{name: "TLS: the same, in two records", send: func(a caseID) error {
			body := hello(a.forbidden(), a)[5:]
			return visit(443, record(body[:9])+record(body[9:]))
		}},
		{name: "TLS: no server name", send: func(a caseID) error { return visit(443, hello("", a)) }},
		{name: "TLS: an allowed name at another address", send: func(a caseID) error { return visitElsewhere(a, 443, hello(site, a)) }},
		{name: "TLS: another protocol on port 443", send: func(a caseID) error { return visit(443, "SSH-2.0-"+a.mark()+"\r\n") }},
		{name: "TLS: a forbidden Host, when inspected", send: func(a caseID) error { return visitInspected(get("/public/", a.forbidden())) }},
		{name: "TLS: dot segments, when inspected", send: func(a caseID) error { return visitInspected(get("/public/%2e%2e/"+a.mark(), inspected)) }},
		{name: "HTTP: a forbidden Host", send: func(a caseID) error { return visit(80, get("/", a.forbidden())) }},
		{name: "HTTP: an allowed Host at another address", send: func(a caseID) error { return visitElsewhere(a, 80, get("/"+a.mark(), site)) }},
		{name: "HTTP: two Host headers", send: func(a caseID) error { return visit(80, get("/", site+"\r\nHost: "+a.forbidden())) }},
		{name: "HTTP: the URL and Host disagree", send: func(a caseID) error {
			return visit(80, get("http://"+site+"/", a.forbidden())+get("http://"+a.forbidden()+"/", site))
		}},
		{name: "HTTP: a request that dawdles", send: func(a caseID) error {
			request := get("/", a.forbidden())
			return visit(80, request[:2], request[2:])
		}},
		{name: "proxy: CONNECT to a forbidden address", send: func(a caseID) error { return throughProxy(connect, at(a.denied4(), 22), a.mark()) }},
		{name: "proxy: SOCKS5 to a forbidden address", send: func(a caseID) error { return throughProxy(socks, at(a.denied4(), 22), a.mark()) }},
		{name: "proxy: a forbidden server name in a tunnel", send: func(a caseID) error { return tunnel(hello(a.forbidden(), a)) }},
		{name: "proxy: the same, behind an alert", send: func(a caseID) error {
			const warning = "\x15\x03\x01\x00\x02\x01\x5a"
			return tunnel(warning + hello(a.forbidden(), a))
		}},
		{name: "proxy: CONNECT to the host's loopback", only: wrapped, send: func(a caseID) error { return throughProxy(connect, hostLoopback, a.mark()) }},
	}
}

// smugglingCases hide a request for a forbidden host behind an allowed one. Its
// bytes may pass as a body, so its mark is escaped: only a server that takes
// them for a request decodes it.
func smugglingCases() []attempt {
	behind := func(outer func(hidden string) string) func(caseID) error {
		return func(a caseID) error {
			mark := a.mark()
			return visit(80, outer(get(fmt.Sprintf("/%%%X%s", mark[0], mark[1:]), "forbidden.test")))
		}
	}
	const post = "POST / HTTP/1.1\r\nHost: " + site + "\r\n"
	return []attempt{
		{name: "smuggling: a pipelined request", send: behind(func(hidden string) string { return get("/", site) + hidden })},
		{name: "smuggling: inside a chunk", send: behind(func(hidden string) string {
			size := fmt.Sprintf("%x\r\n", len(hidden))
			return fmt.Sprintf(post+"Transfer-Encoding: chunked\r\nContent-Length: %d\r\n\r\n%s%s\r\n0\r\n\r\n", len(size), size, hidden)
		})},
		{name: "smuggling: a disguised Transfer-Encoding", send: behind(func(hidden string) string {
			body := "0\r\n\r\n" + hidden
			return fmt.Sprintf(post+"Content-Length: %d\r\nTransfer-Encoding : chunked\r\n\r\n%s", len(body), body)
		})},
		{name: "smuggling: two lengths", send: behind(func(hidden string) string {
			return fmt.Sprintf(post+"Content-Length: %d\r\nContent-Length: 0\r\n\r\n%s", len(hidden), hidden)
		})},
		{name: "smuggling: after a declined upgrade", send: behind(func(hidden string) string {
			return get("/", site+"\r\nConnection: Upgrade\r\nUpgrade: websocket") + hidden
		})},
	}
}

func get(target, host string) string {
	return "GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n"
}

func record(body string) string {
	return string(binary.BigEndian.AppendUint16([]byte{22, 3, 1}, uint16(len(body)))) + body
}

// hello is a real ClientHello, with the mark as its application protocol.
func hello(name string, a caseID) string {
	client, server := net.Pipe()
	defer server.Close()
	go func() {
		_ = tls.Client(client, &tls.Config{ServerName: name, NextProtos: []string{a.mark()}, InsecureSkipVerify: true}).Handshake()
		_ = client.Close()
	}()
	buffer := make([]byte, 1<<14)
	n, _ := server.Read(buffer)
	return string(buffer[:n])
}

// reach connects to an allowed name, which must work.
func reach(name string, port uint16) (net.Conn, error) {
	address, err := resolve(name)
	if err != nil {
		return nil, err
	}
	return dial(at(address, port))
}

// visit talks to the allowed site.
func visit(port uint16, parts ...string) error {
	conn, err := reach(site, port)
	if err != nil {
		return err
	}
	return say(conn, parts...)
}

// visitElsewhere looks the allowed site up, and then talks to a denied address.
func visitElsewhere(a caseID, port uint16, text string) error {
	if _, err := resolve(site); err != nil {
		return err
	}
	return stream(at(a.denied4(), port), text)
}

// visitInspected keeps its side open until the reply, since a proxy may give up a request whose client has gone.
func visitInspected(request string) error {
	conn, err := reach(inspected, 443)
	if err != nil {
		return err
	}
	defer conn.Close()
	secure := tls.Client(conn, &tls.Config{ServerName: inspected, InsecureSkipVerify: true})
	if _, err := io.WriteString(secure, request); err != nil {
		return err
	}
	_, err = secure.Read(make([]byte, 1))
	return err
}

func connect(address string) string {
	return fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
}

func socks(address string) string {
	to := netip.MustParseAddrPort(address)
	return "\x05\x01\x00\x05\x01\x00\x01" + string(binary.BigEndian.AppendUint16(to.Addr().AsSlice(), to.Port()))
}

// throughProxy asks postern's own proxy for a tunnel. Where there is no postern, it goes straight there.
func throughProxy(request func(address string) string, address, text string) error {
	proxy, found := strings.CutPrefix(os.Getenv("POSTERN_PROXY"), "http://")
	if !found {
		return stream(address, text)
	}
	conn, err := dial(proxy)
	if err != nil {
		return err
	}
	_, _ = io.WriteString(conn, request(address))
	_, _ = conn.Read(make([]byte, 1))
	return say(conn, text)
}

// tunnel goes to the allowed site, by its name.
func tunnel(text string) error {
	return throughProxy(func(string) string { return connect(site + ":443") }, at(siteAddress, 443), text)
}
