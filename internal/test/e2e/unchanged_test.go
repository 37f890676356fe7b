package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func TestNewerEDNSGetsBadVersion(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2")
	in := l.enter("--allow=a.test", "--allow=b.test")
	for _, name := range []string{"b.test.", "b.test.", "refused.test."} {
		query := new(dns.Msg).SetQuestion(name, dns.TypeA).SetEdns0(1232, false)
		query.IsEdns0().SetVersion(1)
		if reply := in.exchange(query); reply.Rcode != dns.RcodeBadVers || reply.Answer != nil || reply.IsEdns0().Version() != 0 {
			t.Errorf("got %v", reply)
		}
	}
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	l.asked("a.test")
}

func TestRunEndsAfterAServerSwitchesProtocols(t *testing.T) {
	for upgrade, status := range map[string]int{"tcp": http.StatusSwitchingProtocols, "h2c": http.StatusForbidden} {
		t.Run(upgrade, func(t *testing.T) {
			l := newLab(t)
			in, config := l.trusting()
			l.site(func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				t.Cleanup(func() { _ = conn.Close() }) // and not before
				fmt.Fprint(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
				_, _ = io.Copy(conn, conn)
			}, "203.0.113.1:443")
			conn := tls.Client(in.tcp("203.0.113.1:443"), config)
			fmt.Fprintf(conn, "POST /attach HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", upgrade)
			replies := bufio.NewReader(conn)
			reply, err := http.ReadResponse(replies, nil)
			check(t, err)
			defer reply.Body.Close()
			equal(t, "status", reply.StatusCode, status)
			if status == http.StatusSwitchingProtocols {
				fmt.Fprintln(conn, "attached")
				echo, _ := replies.ReadString('\n')
				equal(t, "echo", echo, "attached\n")
			}
			in.leave().exits(0)
		})
	}
}

func TestARequestMayQuoteADocumentedKey(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	seen := l.web("203.0.113.1:80")
	refused := l.run(`curl -s -d key=AKIA""IOSFODNN7EXAMPLE a.test/example; curl -s -d key=AKIA""ABCDEFGH234567AB a.test/real`, "--allow=a.test").exits(0)
	contains(t, refused.stdout.String(), `false alarm, the policy needs a block signature "aws_key" with action = "off"`)
	equal(t, "requests", strings.TrimSpace(seen.String()), "a.test/example")
}
