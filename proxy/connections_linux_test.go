package proxy

import (
	"io"
	"net/http"
	"testing"
	"time"
)

// expressWays runs a test for each way in on which a GET is an express request.
func expressWays(t *testing.T, test func(t *testing.T, f *fixture)) {
	for _, way := range waysIn {
		if !way.http2 && !way.either && !way.absolute {
			t.Run(way.name, func(t *testing.T) {
				t.Parallel()
				test(t, newFixture(t, way, someRequests, ""))
			})
		}
	}
}

func TestServerKeepsItsConnectionWhenTheExchangeChanges(t *testing.T) {
	expressWays(t, func(t *testing.T, f *fixture) {
		f.handler.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })))
		c := f.newClient()
		first := c.expect("", http.MethodGet, "/ok/a", "").body
		if other := f.newClient().expect("", http.MethodGet, "/ok/a", "").body; other == first {
			t.Errorf("two clients share %s", first)
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if from := c.expect("", method, "/ok/a", bodyFor(method)).body; from != first {
				t.Errorf("the %s came from %s, not %s", method, from, first)
			}
		}
	})
}

func TestReplyOutOfTurnAnswersNoRequest(t *testing.T) {
	expressWays(t, func(t *testing.T, f *fixture) {
		f.handler.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			t.Cleanup(func() { _ = conn.Close() })
			// A body that is too long for postern's own buffer leaves the rest in the socket, or in the buffer of TLS.
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 200000\r\n\r\n"+string(make([]byte, 200000))+"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray")
		})))
		c := f.newClient()
		c.expect("", http.MethodGet, "/ok/a", "")
		f.handler.Store(nil)
		if reply := c.expect("", http.MethodGet, "/ok/b", ""); reply.body != "" {
			t.Errorf("the next request got %q", reply.body)
		}
		f.arrived("GET /ok/b")
	})
}

func TestServerHearsThatAWaitingClientHasLeft(t *testing.T) {
	expressWays(t, func(t *testing.T, f *fixture) {
		reply, err := f.newClient().send(http.MethodGet, "/stream", "")
		f.check(err)
		select {
		case <-f.abandoned:
			t.Fatal("the stream ended while its client was there")
		case <-time.After(2 * halfCloseDelay):
		}
		f.check(reply.Body.Close())
		select {
		case <-f.abandoned:
		case <-time.After(patience):
			t.Error("the server's connection stays open")
		}
	})
}
