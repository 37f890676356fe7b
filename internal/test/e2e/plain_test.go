package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

func TestPlainProxyAndResolverNeedNoPrivilege(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "evil.test. A 203.0.113.66")
	l.web("203.0.113.1:80", "203.0.113.1:443", "203.0.113.66:80", "10.10.11.5:80")
	notify, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: l.base + "/notify"})
	check(t, err)
	defer notify.Close()
	l.env = append(l.env, "NOTIFY_SOCKET="+l.base+"/notify")
	p := l.serveWith(l.policy(`allow "web" { domains = ["a.test"] }
		allow "lab" { cidrs = ["10.10.11.0/24"] }
		kill "dc" { cidrs = ["10.10.0.10"] }`), "--listen-proxy=127.0.0.1:3128", "--listen-dns=127.0.0.1:5353", "--metrics=127.0.0.1:9100", "--audit-max-size=2kB")
	for _, want := range []string{"READY=1", "WATCHDOG=1"} {
		message := make([]byte, 100)
		n, err := notify.Read(message)
		check(t, err)
		equal(t, "told to systemd", string(message[:n]), want)
	}
	for _, scheme := range []string{"http", "socks5h"} {
		curl := "curl -sS --cacert ca.pem -x " + scheme + "://127.0.0.1:3128 "
		l.bare(curl + "a.test https://a.test 10.10.11.5").prints("hello a.test/\nhello a.test/\nhello 10.10.11.5/\n")
		l.bare(curl+"-f evil.test || "+curl+"-f 203.0.113.66 || "+curl+"-f --connect-to evil.test:443:a.test:443 https://evil.test || echo refused").exits(0, "refused\n")
	}
	client := &inside{process: p, network: l.Host.Socket}
	const agreed, tail = "\x05\x00\x05", "\x00\x01\x00\x00\x00\x00\x00\x00"
	equal(t, "a closed port", client.say("127.0.0.1:3128", "\x05\x01\x00\x05\x01\x00\x01\x0a\x0a\x0b\x05\x00\x09"), agreed+"\x05"+tail)
	equal(t, "UDP ASSOCIATE", client.say("127.0.0.1:3128", "\x05\x01\x00\x05\x03\x00\x01\x0a\x0a\x0b\x05\x00\x09"), agreed+"\x07"+tail)
	equal(t, "only a password offered", client.say("127.0.0.1:3128", "\x05\x01\x02"), "\x05\xff")
	l.bare("dig +short -p 5353 @127.0.0.1 a.test; dig +tcp -p 5353 @127.0.0.1 evil.test").exits(0, "203.0.113.1\n", "NXDOMAIN")
	l.reached("203.0.113.1", "203.0.113.66")
	l.asked("a.test")

	l.bare("curl -s --interface 127.0.0.2 -x 127.0.0.1:3128 10.10.0.10 10.10.11.5; curl -s -x 127.0.0.1:3128 10.10.11.5").exits(0, "session_killed", "hello")
	metrics := l.bare("curl -sf 127.0.0.1:9100/healthz 127.0.0.1:9100/readyz 127.0.0.1:9100/metrics").exits(0, "ok\nready\n",
		`postern_decisions_total{kind="http",reason="kill_rule",verdict="kill"} 1`, "postern_sessions 2", "postern_sessions_quarantined 1", "postern_flow_bytes_total").stdout.String()
	equal(t, "a client's text in the metrics", strings.Contains(metrics, ".test"), false)
	p.stop()
	if earlier, _ := filepath.Glob(l.base + "/audit.jsonl.*"); len(earlier) < 3 {
		t.Errorf("the log was set aside %d times", len(earlier))
	}
	l.ctl("status").exits(2, "no supervisor answers")
	l.write(l.base+"/state/state.json", "{")
	l.bare("postern serve --allow a.test --listen-proxy 127.0.0.1:3128 --state "+l.base+"/state").exits(125, "state.json", "release every client")
}

func TestNeverAnOpenProxyByAccident(t *testing.T) {
	l := newLab(t)
	l.web("10.10.11.5:80")
	for _, flag := range []string{"--listen-proxy=:3128", "--listen-proxy=0.0.0.0:3128", "--listen-dns=192.0.2.2:5353"} {
		l.bare("postern serve --allow 10.10.11.5 "+flag).exits(125, "--clients")
	}
	l.serveWith("--allow=10.10.11.5", "--allow=a.test", "--listen-proxy=:3128", "--listen-dns=:5353", "--clients=203.0.113.0/24")
	l.before = func() error { return unix.Setns(l.World.Descriptor(), unix.CLONE_NEWNET) }
	l.bare("curl -s -x 192.0.2.2:3128 10.10.11.5 || dig +time=1 +tries=1 -p 5353 @192.0.2.2 a.test || echo unserved").exits(0, "unserved")
	l.reached("", "10.10.11.5")
	l.asked("")
	l.audited("reason=unknown_client source=192.0.2.1")
	l.bare("curl -sS --interface 203.0.113.7 -x 192.0.2.2:3128 10.10.11.5").prints("hello 10.10.11.5/\n")
	l.reached("10.10.11.5", "")
	l.bare("dig -b 203.0.113.7 -p 5353 @192.0.2.2 a.test").exits(0)
	l.asked("a.test")
}

func TestUpstreamProxyCarriesWhatIsAllowed(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("203.0.113.1:80", "203.0.113.1:443", "10.10.11.5:80")
	check(t, l.ServeTCP("203.0.113.1:22", func(conn *net.TCPConn) { fmt.Fprintln(conn, "greeting") }))
	asked := new(output)
	check(t, l.ServeTCP("198.51.100.8:3128", func(conn *net.TCPConn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		fmt.Fprintln(asked, r.Method, r.Host, r.Header.Get("Proxy-Authorization"))
		far, err := socket.Namespace(l.World.Socket).Dial(t.Context(), unix.SOCK_STREAM, 0, netip.MustParseAddrPort(r.Host))
		if err != nil {
			fmt.Fprint(conn, "HTTP/1.1 503 No\r\n\r\n")
			return
		}
		defer far.Close()
		go func() { _, _ = io.Copy(far, conn); _ = far.Close() }()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		_, _ = io.Copy(conn, far)
	}))
	l.run(`curl -sS --cacert ca.pem a.test https://a.test 10.10.11.5; cat < /dev/tcp/a.test/22; curl -s 203.0.113.66; curl -s -x $POSTERN_PROXY a.test:81`,
		"--allow=a.test:1-1000", "--allow=10.10.11.5", l.policy(`upstream {
		  proxy  = "http://user:pass@198.51.100.8:3128"
		  except = ["10.10.0.0/16"]
		}`)).exits(0, "hello a.test/\nhello a.test/\nhello 10.10.11.5/\ngreeting\n", "503 No")
	equal(t, "requests at the parent", strings.ReplaceAll(asked.String(), " Basic dXNlcjpwYXNz\n", ","),
		"CONNECT 203.0.113.1:80,CONNECT 203.0.113.1:443,CONNECT 203.0.113.1:22,CONNECT 203.0.113.1:81,")
	l.reached("10.10.11.5", "203.0.113.1 203.0.113.66")
}

func TestControlOfALongRun(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	ended := l.echoes("10.10.11.5:7", "203.0.113.1:7")
	const lab, web = `allow "lab" { cidrs = ["10.10.11.5"] }` + "\n", "allow \"web\" {\ndomains = [\"a.test\"]\nports = [7]\n}\n"
	in := l.enter(l.policy(lab+web), "--control="+l.base+"/control")
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	kept, revoked, tunnel := in.tcp("10.10.11.5:7"), in.tcp("203.0.113.1:7"), in.tcp(gateProxy)
	fmt.Fprint(tunnel, connect("a.test:7"))
	_, err := io.ReadFull(tunnel, make([]byte, len(established)))
	check(t, err)
	alive(t, kept, revoked, tunnel)
	l.ctl("flows").exits(0, "203.0.113.1:7  a.test")

	l.policy(lab + `filesystem { read = ["/var"] }`)
	l.ctl("reload").exits(1, "cannot change under a running command")
	alive(t, revoked)
	l.policy(lab)
	l.ctl("reload").exits(0, "2 flows reset")
	wasReset(t, revoked, tunnel)
	serversWereReset(t, ended, 2)
	alive(t, kept)
	in.resolves("a.test", dns.TypeA, "NXDOMAIN")

	l.ctl("kill " + l.records()[0].Session).exits(0)
	in.wait().exits(122, "killed by postern ctl kill")
	if _, err := os.Stat(l.base + "/control"); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestCommandCannotControlItsSupervisor(t *testing.T) {
	l := newLab(t)
	l.write("p.hcl", "# first\n")
	l.enter("--policy=p.hcl", "--control=own.sock")
	l.bare("echo '# in place' > p.hcl; postern ctl --control own.sock reload").exits(0)
	// Once the file is replaced, the command could have written it.
	l.bare("sed -i s/place/haste/ p.hcl; postern ctl --control own.sock reload").exits(1, "was replaced")

	second := []string{"--audit=/dev/null", "--control=second.sock"}
	l.run("postern ctl --control second.sock status", second...).exits(2)
	l.run("postern ctl --control own.sock status", append(second, l.policy(`filesystem { sockets = ["own.sock"] }`))...).exits(1, "in a sandbox")
}
