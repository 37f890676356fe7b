package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"postern/internal/audit"
	"postern/internal/net/socket"
	"postern/internal/reason"
	"postern/rules"
)

const someRequests = `
	methods = ["GET", "POST"]
	paths   = ["/ok/**", "/stream"]`

// everyWay runs a test for each way in, and for both exchanges: a GET of HTTP/1.1 is an express one, and a POST is not.
func everyWay(t *testing.T, test func(t *testing.T, way wayIn, method string)) {
	for _, way := range waysIn {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			t.Run(way.name+"/"+method, func(t *testing.T) { test(t, way, method) })
		}
	}
}

func bodyFor(method string) string {
	if method == http.MethodGet {
		return ""
	}
	return "a body"
}

func allowedReason(way wayIn) rules.Reason {
	if way.host {
		return rules.ReasonHostPort
	}
	return rules.ReasonAllowRule
}

func TestAllowedRequestArrivesAsJudgedAndIsRecorded(t *testing.T) {
	everyWay(t, func(t *testing.T, way wayIn, method string) {
		f, body := newFixture(t, way, someRequests, ""), bodyFor(method)
		reply := f.newClient().expect("", method, "/ok/%61?q=1", body, "X-Mine", "kept", "X-Original-Url", "/admin", "X_Rewrite_URL", "/admin", "x.original_url", "/admin", "Proxy-Authorization", "Basic eA==")
		got := f.arrived(method + " /ok/a?q=1")[0]
		if got.body != body || reply.body != body || got.header.Get("X-Mine") != "kept" || strings.Contains(fmt.Sprint(got.header), "/admin") || got.header["Proxy-Authorization"] != nil {
			t.Errorf("the server got %v, and the client %q", got, reply.body)
		}
		if e := f.awaitRecord(audit.HTTP, allowedReason(way)); e.Verdict != "allow" || !strings.HasSuffix(e.Rule, "api") || e.Method != method || e.Path != "/ok/a" {
			t.Errorf("recorded as %+v", e)
		}
	})
}

func TestRefusedRequestNeverArrives(t *testing.T) {
	for _, c := range []struct {
		name, method, path string
		header             []string
		why                rules.Reason
	}{
		{name: "path", path: "/admin", why: rules.ReasonRequestNotAllowed},
		{name: "method", method: http.MethodDelete, path: "/ok/a", why: rules.ReasonRequestNotAllowed},
		{name: "method in a header", path: "/ok/a", header: []string{"X-Http-Method-Override", "delete"}, why: rules.ReasonRequestNotAllowed},
		{name: "method in a header as CGI reads it", path: "/ok/a", header: []string{"X_HTTP_Method_Override", "DELETE"}, why: rules.ReasonRequestNotAllowed},
		{name: "method in a header with dots", path: "/ok/a", header: []string{"X-Http-Method", "GET", "x.http.method", "PUT"}, why: rules.ReasonRequestNotAllowed},
		{name: "ambiguous path", path: "/ok/..%2fadmin", why: reason.AmbiguousPath},
	} {
		t.Run(c.name, func(t *testing.T) {
			everyWay(t, func(t *testing.T, way wayIn, method string) {
				f, refused := newFixture(t, way, someRequests, ""), method
				if c.method != "" {
					refused = c.method
				}
				// It is refused as a connection's first request, and after one that was allowed.
				client := f.newClient()
				for range 2 {
					client.expect(c.why, refused, c.path, bodyFor(method), c.header...)
					client.expect("", method, "/ok/control", bodyFor(method))
				}
				f.arrived(method+" /ok/control", method+" /ok/control")
				if e := f.awaitRecord(audit.HTTP, c.why); e.Verdict != "deny" || e.Method != refused {
					t.Errorf("recorded as %+v", e)
				}
			})
		})
	}
}

func TestSignatureRefusesWhatWouldLeaveTheMachine(t *testing.T) {
	for _, c := range []struct{ name, method, path, body, header string }{
		{name: "path", method: http.MethodGet, path: "/ok/" + secretValue},
		{name: "query", method: http.MethodGet, path: "/ok/a?key=" + secretValue},
		{name: "header", method: http.MethodGet, path: "/ok/a", header: secretValue},
		{name: "body", method: http.MethodPost, path: "/ok/a", body: "key=" + secretValue},
	} {
		for _, way := range waysIn {
			t.Run(c.name+"/"+way.name, func(t *testing.T) {
				f := newFixture(t, way, someRequests, "")
				why, want := rules.ReasonSignature, []string{c.method + " /ok/control"}
				if way.host {
					why, want = "", append([]string{c.method + " " + c.path}, want...)
				}
				f.newClient().expect(why, c.method, c.path, c.body, "X-Mine", c.header)
				f.newClient().expect("", c.method, "/ok/control", bodyFor(c.method), "X-Mine", "harmless")
				f.arrived(want...)
				if why != "" {
					f.awaitRecord(audit.HTTP, why)
				}
				f.notLogged(secretValue)
			})
		}
	}
}

func TestSecretIsAddedOnlyInsideTLSAndItsEchoIsMasked(t *testing.T) {
	everyWay(t, func(t *testing.T, way wayIn, method string) {
		f, want, detail := newFixture(t, way, someRequests, ""), placeholder, ""
		if way.inspected {
			want, detail = secretValue, "with the secret api"
		}
		reply := f.newClient().expect("", method, "/ok/a", bodyFor(method), "Authorization", "Bearer "+placeholder, "X-Mine", placeholder)
		if got := f.arrived(method + " /ok/a")[0].header; got.Get("Authorization") != "Bearer "+want || got.Get("X-Mine") != placeholder {
			t.Errorf("the server got %v", got)
		}
		for _, echo := range []string{reply.body, reply.header.Get("Echo")} {
			if !strings.HasPrefix(echo, "Bearer ") || strings.Contains(echo, secretValue) {
				t.Errorf("the client got %q", echo)
			}
		}
		if e := f.awaitRecord(audit.HTTP, allowedReason(way)); e.Detail != detail {
			t.Errorf("recorded as %+v", e)
		}
		f.notLogged(secretValue)
	})
}

func TestRequestPastALimitNeverArrives(t *testing.T) {
	everyWay(t, func(t *testing.T, way wayIn, method string) {
		f, body := newFixture(t, way, someRequests, `limits { requests_per_minute = 2 }`), bodyFor(method)
		client := f.newClient()
		client.expect(rules.ReasonRequestNotAllowed, method, "/costs-nothing", body)
		client.expect("", method, "/ok/1", body)
		client.expect("", method, "/ok/2", body)
		client.expect(rules.ReasonLimitExceeded, method, "/ok/3", body)
		f.newClient().expect(rules.ReasonLimitExceeded, method, "/ok/4", body)
		f.arrived(method+" /ok/1", method+" /ok/2")
		f.awaitRecord(audit.HTTP, rules.ReasonLimitExceeded)
	})
}

// openStream begins a streaming reply, and returns a check that it still flows.
func openStream(f *fixture, method string) (body io.Reader, flows func()) {
	reply, err := f.newClient().send(method, "/stream", bodyFor(method))
	f.check(err)
	f.Cleanup(func() { _ = reply.Body.Close() })
	return reply.Body, func() {
		f.Helper()
		const event = "event\n"
		f.events <- event
		got := make([]byte, len(event))
		if _, err := io.ReadFull(reply.Body, got); err != nil || string(got) != event {
			f.Fatalf("the stream gave %q, %v", got, err)
		}
	}
}

func TestReloadCutsAStreamingReplyThatItNoLongerAllows(t *testing.T) {
	everyWay(t, func(t *testing.T, way wayIn, method string) {
		f := newFixture(t, way, someRequests, "")
		body, flows := openStream(f, method)
		flows()
		if revoked := f.session.SetPolicy(f.policy(`paths = ["/stream"]`, "")); revoked != 0 {
			t.Errorf("a policy that allows it revoked %d", revoked)
		}
		flows()

		if revoked := f.session.SetPolicy(f.policy(`paths = ["/ok/**"]`, "")); revoked != 1 {
			t.Fatalf("%d revoked", revoked)
		}
		if _, err := io.ReadAll(body); err == nil || isTimeout(err) {
			t.Errorf("the client must see the reply break, and got %v", err)
		}
		select {
		case <-f.abandoned:
		case <-time.After(patience):
			t.Error("the server's connection stays open")
		}
		f.awaitRecord(audit.HTTP, reason.Revoked)
		f.newClient().expect("", method, "/ok/control", bodyFor(method))
	})
}

func TestRequestThatIsRevokedBeforeItIsSentNeverArrives(t *testing.T) {
	everyWay(t, func(t *testing.T, way wayIn, method string) {
		f := newFixture(t, way, `paths = ["/ok/**"]`, "")
		narrower := f.policy(`paths = ["/ok/control"]`, "")
		f.onDial.Store(new(func() { f.session.SetPolicy(narrower) }))
		if reply, err := f.newClient().try(method, "/ok/revoked", bodyFor(method)); isTimeout(err) || err == nil && reply.status == http.StatusOK {
			t.Errorf("the client got %+v, %v", reply, err)
		}
		f.onDial.Store(nil)
		if way.explicit && way.inspected && !way.absolute { // a tunnel is dialed before its request is read
			f.awaitRecord(audit.HTTP, rules.ReasonRequestNotAllowed)
		} else {
			f.awaitRecord(audit.HTTP, reason.Revoked)
		}
		f.newClient().expect("", method, "/ok/control", bodyFor(method))
		f.arrived(method + " /ok/control")
	})
}

func TestConnectionKeepsAnAddressButNoVerdict(t *testing.T) {
	const requests = 50
	f := newFixture(t, wayIn{explicit: true}, someRequests, "")
	c := f.newClient()
	for range requests {
		c.expect("", http.MethodGet, "/ok/a", "")
	}
	before := f.lookups.Load()
	if before == 0 || before == requests {
		t.Errorf("%d lookups for %d requests", before, requests)
	}
	f.session.SetPolicy(f.policy(someRequests, ""))
	c.expect("", http.MethodGet, "/ok/a", "")
	if f.lookups.Load() == before {
		t.Error("the address outlasted its policy")
	}
	c.expect("request_not_allowed", http.MethodGet, "/admin", "")
	f.arrived(slices.Repeat([]string{"GET /ok/a"}, requests+1)...)
}

func TestRefusedRequestIsJudgedAtTheAddressThatItsConnectionKeeps(t *testing.T) {
	const connections = 20
	f := newFixture(t, wayIn{explicit: true}, someRequests, "")
	for range connections {
		c := f.newClient()
		c.expect("", http.MethodGet, "/ok/a", "")
		c.expect("request_not_allowed", http.MethodGet, "/admin", "")
	}
	if lookups := f.lookups.Load(); lookups < connections || lookups >= 2*connections {
		t.Errorf("%d lookups on %d connections", lookups, connections)
	}
	f.arrived(slices.Repeat([]string{"GET /ok/a"}, connections)...)
}

func isTimeout(err error) bool {
	var timeout interface{ Timeout() bool }
	return socket.IsTimeout(err) || errors.As(err, &timeout) && timeout.Timeout()
}

func TestPanicClosesOnlyItsFlowAndIsRecorded(t *testing.T) {
	for name, arm := range map[string]func(*fixture){
		"dialing": func(f *fixture) { f.onDial.Store(new(func() { panic("staged fault") })) },
		"admitting": func(f *fixture) {
			f.onRecord.Store(new(func(e audit.Entry) {
				if e.Path == "/ok/faulty" {
					panic("staged fault")
				}
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			everyWay(t, func(t *testing.T, way wayIn, method string) {
				f := newFixture(t, way, someRequests, "")
				_, flows := openStream(f, method)
				arm(f)
				reply, err := f.newClient().try(method, "/ok/faulty", bodyFor(method))
				if isTimeout(err) || err == nil && reply.header.Get("Postern-Reason") != string(reason.InternalError) {
					t.Errorf("the client got %+v, %v", reply, err)
				}
				if e := f.awaitRecord(audit.Flow, reason.InternalError); e.Verdict != "deny" || !strings.HasPrefix(e.Detail, "staged fault") || !strings.Contains(e.Detail, "request_linux_test.go") {
					t.Errorf("recorded as %+v", e)
				}
				f.onDial.Store(nil)
				flows()
				f.newClient().expect("", method, "/ok/control", bodyFor(method))
				f.arrived(method+" /stream", method+" /ok/control")
			})
		})
	}
}
