package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

func TestReloadJudgesEveryNameOfASharedAddress(t *testing.T) {
	for _, denied := range []string{"a.test", "b.test"} {
		t.Run(denied, func(t *testing.T) {
			inBothModes(t, 1, func(t *testing.T, r *rig) {
				r.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.1")
				heard := r.sink("203.0.113.1:7000")
				const both = `allow "both" {
				  domains = ["a.test", "b.test"]
				  ports   = [7000]
				}
				`
				r.flags = []string{r.policy(both)}
				r.boot()
				in := r.client(1)
				in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
				in.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.1")
				conn := in.tcp("203.0.113.1:7000")
				fmt.Fprint(conn, "\x00before")
				eventually(t, func() bool { return heard.String() == "\x00before" }, heard.String)

				r.policy(both + fmt.Sprintf(`deny "one" { domains = [%q] }`, denied))
				r.ctl("reload").exits(0, "1 flow")
				if _, err := io.ReadAll(conn); !errors.Is(err, unix.ECONNRESET) {
					t.Errorf("the flow was not reset: %v", err)
				}
				fmt.Fprint(conn, "after")
				equal(t, "what arrived", heard.String(), "\x00before")
			})
		})
	}
}

func TestPathRuleHoldsOnAnyPortOfAnAllowedNetwork(t *testing.T) {
	l := newLab(t)
	policy := l.inspecting(`
		allow "network" { cidrs = ["203.0.113.0/24"] }
		allow "name" { domains = ["a.test"] }
		deny "admin" {
		  domains = ["a.test"]
		  paths   = ["/admin/**"]
		}`)
	seen := l.site(greet, "203.0.113.1:8443")
	l.bare("postern policy explain "+policy+" --resolves-to 203.0.113.1 'GET https://a.test:8443/admin/x'").exits(1, "deny", "admin")
	l.run(statuses("https://a.test:8443/admin/x", "https://a.test:8443/open"), policy).exits(0, "403 200 ")
	equal(t, "requests", seen.String(), "GET a.test:8443/open\n")
}

func TestReloadCutsAStreamingReplyOnEveryWay(t *testing.T) {
	for _, via := range []string{"", "-x $POSTERN_PROXY"} {
		t.Run(via, func(t *testing.T) {
			l := newLab(t)
			paths := func(list string) string {
				return l.inspecting("allow \"events\" {\n domains = [\"a.test\"]\n paths = [" + list + "]\n}")
			}
			release, cut := make(chan struct{}), new(output)
			l.site(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintln(w, "open", r.URL.Path)
				w.(http.Flusher).Flush()
				select {
				case <-release:
					fmt.Fprintln(w, "end", r.URL.Path)
				case <-r.Context().Done():
					fmt.Fprint(cut, r.URL.Path)
				}
			}, "203.0.113.1:80")
			p := l.start(l.wrap([]string{paths(`"/one", "/two"`), "--control=" + l.base + "/control"}, "sh", "-c",
				"for path in one two; do curl -sN "+via+" http://a.test/$path & done; wait"))
			p.await("open /one")
			p.await("open /two")
			paths(`"/one"`)
			l.ctl("reload").exits(0)
			eventually(t, func() bool { return cut.String() == "/two" }, cut.String)
			close(release)
			equal(t, "replies that ended", strings.Count(p.wait().exits(0, "end /one").stdout.String(), "end"), 1)
		})
	}
}

func TestPathOfAHostPortRequestIsMaskedInTheLog(t *testing.T) {
	l := newLab(t)
	seen := l.site(greet, "127.0.0.1:9000")
	l.env = append(l.env, "API_TOKEN="+apiToken)
	policy := l.inspecting(apiSecret + `
		host_port "chat" {
		  port  = 9000
		  paths = ["/chat/**"]
		}`)
	l.run(statuses("localhost:9000/chat/"+leakedToken, "localhost:9000/chat/"+apiToken, "localhost:9000/other/"+leakedToken), policy).exits(0, "200 200 403 ")
	equal(t, "requests", strings.Count(seen.String(), "\n"), 2)
	equal(t, "records of requests", l.count("kind=http"), 3)
	for _, secret := range []string{leakedToken, apiToken} {
		equal(t, "the log holds "+secret, strings.Contains(l.read(l.base+"/audit.jsonl"), secret), false)
	}
}

func TestReplayKnowsWhatAFlagOpened(t *testing.T) {
	l := newLab(t)
	l.site(greet, "127.0.0.1:9000")
	l.run("curl -s localhost:9000", "--host-port=9000").prints("hello HTTP/1.1\n")
	l.write("old.hcl", "")
	l.write("new.hcl", `host_port "web" { port = 9000 }`)
	l.bare("postern policy diff old.hcl new.hcl --replay "+l.base+"/audit.jsonl").exits(1, "Replay: 0 of 1 past decision")
}

func TestLongMethodDoesNotHideAHost(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "evil.test. A 203.0.113.1")
	heard := l.sink("203.0.113.1:8080")
	in := l.enter("--allow=a.test:8080")
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	for _, letters := range []int{3, 32, 33, 1000, 200_000} {
		in.say("203.0.113.1:8080", strings.Repeat("M", letters)+" / HTTP/1.1\r\nHost: evil.test\r\n\r\n")
	}
	in.say("203.0.113.1:8080", strings.Repeat("M", 33)+" / HTTP/1.1\r\nHost: a.test\r\n\r\n")
	equal(t, "the allowed name arrived", strings.Contains(heard.String(), "Host: a.test"), true)
	equal(t, "its neighbour arrived", strings.Contains(heard.String(), "evil.test"), false)
}
