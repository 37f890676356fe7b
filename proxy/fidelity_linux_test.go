package proxy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"postern/internal/audit"
	"postern/internal/reason"
)

// message is a request or a reply, as it is sent or as it arrives.
type message struct {
	method, path, query string
	status              int
	interim             []string
	header, trailer     http.Header
	body                string
	// sized says that it states its length. upgrade is the protocol that it asks for, or switches to.
	sized   bool
	upgrade string
}

func pick[T string | int](d *rand.Rand, from ...T) T { return from[d.IntN(len(from))] }

func some(d *rand.Rand, most int, from ...string) (text string) {
	for range d.IntN(most + 1) {
		text += pick(d, from...)
	}
	return text
}

func randomHeader(d *rand.Rand, most int, names ...string) http.Header {
	header := http.Header{}
	for range d.IntN(most + 1) {
		header.Add(pick(d, names...), strings.TrimSpace(some(d, 4, "a", "B=c", ", ", ";", `"q"`, "\t", "é", "\xff", "%2f", "  ")))
	}
	return header
}

func randomBody(d *rand.Rand) (m message) {
	m.body, m.sized = strings.Repeat("0\r\n\r\n\x00é", pick(d, 0, 1, 1, 300, 9000)), d.IntN(2) == 0
	if !m.sized && m.body != "" {
		m.trailer = randomHeader(d, 3, "Checksum", "Grpc-Status")
	}
	return m
}

func randomExchange(d *rand.Rand, upgrades bool) (request, reply message) {
	method := pick(d, "GET", "GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "OPTIONS", "PROPFIND", "get")
	if method != "GET" && method != "HEAD" {
		request = randomBody(d)
	}
	odd := []string{"a", "/", "%2f", "%2F", "%41", "%25", "%00", "|", "^", "{x}", "[", "]", `"`, `\`, "<", "`", "é", ";", ":", "@", "+", "~", "*", "/./", "/../", "//", "&", "="}
	request.method, request.path = method, "/p"+some(d, 6, odd...)
	if d.IntN(2) == 0 {
		request.query = "?" + some(d, 4, append(odd, "?", "%", "%zz")...)
	}
	request.header = randomHeader(d, 6, "Accept", "Accept-Encoding", "Authorization", "User-Agent", "X-Forwarded-For", "X_Under", "X-Original-Url", "Via", "If-Match")
	request.header["User-Agent"] = request.header["User-Agent"][:min(1, len(request.header["User-Agent"]))]

	status := pick(d, 200, 200, 200, 201, 204, 206, 304, 404, 429, 500, 599)
	if status != 204 && status != 304 && method != "HEAD" {
		reply = randomBody(d)
	}
	reply.status, reply.header = status, randomHeader(d, 6, "Set-Cookie", "Content-Type", "Date", "Server", "Www-Authenticate", "X_Under", "Vary", "Alt-Svc")
	for range pick(d, 0, 0, 1, 3) {
		reply.interim = append(reply.interim, pick(d, "102 ", "103 </a.css>; rel=preload"))
	}
	if upgrades && d.IntN(6) == 0 {
		request.upgrade = pick(d, "tcp", "websocket", "SPDY/3.1", "WebSocket", "one, two")
		if d.IntN(4) > 0 {
			reply = message{status: http.StatusSwitchingProtocols, header: reply.header, upgrade: strings.TrimPrefix(request.upgrade, "one, ")}
		}
	}
	return request, reply
}

// replying is a server that gives one reply, and tells what it got.
func replying(reply message, arrived chan<- message) *http.HandlerFunc {
	return new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		target := strings.TrimPrefix(r.RequestURI, "http://"+r.Host)
		arrived <- message{method: r.Method, path: r.Host + target, header: r.Header, trailer: r.Trailer, body: string(body), sized: r.ContentLength > 0}
		for _, line := range reply.interim {
			status, _ := strconv.Atoi(line[:3])
			w.Header().Set("Link", line[4:])
			w.WriteHeader(status)
		}
		clear(w.Header())
		w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
		maps.Copy(w.Header(), reply.header.Clone())
		if reply.upgrade != "" {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: %s\r\n", reply.upgrade)
			_ = reply.header.Write(conn)
			_, _ = io.WriteString(conn, "\r\nfirst ")
			said, _ := io.ReadAll(buffered) // to its half-close
			_, _ = conn.Write(said)
			return
		}
		if reply.sized {
			w.Header().Set("Content-Length", strconv.Itoa(len(reply.body)))
		}
		w.WriteHeader(reply.status)
		_ = http.NewResponseController(w).Flush()
		_, _ = io.WriteString(w, reply.body)
		for name, values := range reply.trailer {
			w.Header()[http.TrailerPrefix+name] = values
		}
	}))
}

// exchange sends a request just as it is spelled, and returns what each side got.
func (f *fixture) exchange(by http.RoundTripper, absolute bool, request, reply message) (arrived, answered message) {
	f.Helper()
	arrivals := make(chan message, 1)
	f.handler.Store(replying(reply, arrivals))
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
		answered.interim = append(answered.interim, fmt.Sprint(status, " ", header.Get("Link")))
		return nil
	}})
	r, err := http.NewRequestWithContext(ctx, request.method, f.origin, strings.NewReader(request.body))
	f.check(err)
	r.Header, r.Trailer = request.header.Clone(), request.trailer.Clone()
	r.URL.Opaque, r.URL.RawQuery, r.URL.ForceQuery = request.path, strings.TrimPrefix(request.query, "?"), request.query == "?"
	if absolute {
		r.URL.Opaque = "//" + r.Host + request.path
	}
	if !request.sized && request.body != "" {
		r.ContentLength = -1
	}
	if request.upgrade != "" {
		r.Header["Connection"], r.Header["Upgrade"] = []string{"Upgrade"}, []string{request.upgrade}
	}
	got, err := by.RoundTrip(r)
	if err != nil {
		f.Fatalf("%.300s: %v", fmt.Sprintf("%+v", request), err)
	}
	defer got.Body.Close()
	if switched, ok := got.Body.(io.Writer); ok {
		_, _ = io.WriteString(switched, "second")
		f.check(switched.(halfCloser).CloseWrite())
	}
	body, err := io.ReadAll(got.Body)
	f.check(err)
	answered.status, answered.header, answered.trailer, answered.body, answered.sized = got.StatusCode, got.Header, got.Trailer, string(body), got.ContentLength > 0
	select {
	case arrived = <-arrivals:
	default:
	}
	return arrived, answered
}

// unframed leaves out how an empty body is marked, which the two versions of HTTP do differently.
func (m message) unframed() message {
	if m.header.Get("Content-Length") == "0" {
		delete(m.header, "Content-Length")
	}
	if len(m.trailer) == 0 {
		m.trailer = nil
	}
	return m
}

func (m message) String() string {
	return fmt.Sprintf("%s %q %d %q header %q trailer %q sized %t, %d bytes: %.20q", m.method, m.path, m.status, m.interim, m.header, m.trailer, m.sized, len(m.body), m.body)
}

// The only differences allowed here are in the manual, under "What changes on the way".
func TestWhatIsAllowedArrivesUnchanged(t *testing.T) {
	for i, way := range waysIn {
		t.Run(way.name, func(t *testing.T) {
			attributes := map[bool]string{true: `paths = ["/**"]`}[way.host] // or nothing would be read
			f, d := newFixture(t, way, attributes, ""), rand.New(rand.NewPCG(13, uint64(i)))
			through, direct := f.newClient().http.Transport, f.newTransport(f.roots, !way.serverHTTP2, way.serverHTTP2)
			direct.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp4", f.server.String()) }
			for round := range 250 {
				request, reply := randomExchange(d, !way.http2 && !way.serverHTTP2)
				if way.host {
					request.path = "/p"
				}
				wantArrived, wantAnswered := f.exchange(direct, false, request, reply)
				if wantArrived.body != request.body || wantAnswered.status != reply.status || !slices.Equal(wantAnswered.interim, reply.interim) ||
					reply.upgrade != "" && wantAnswered.body != "first second" {
					t.Fatalf("round %d: with no proxy, the server got %v and the client %v", round, wantArrived, wantAnswered)
				}
				delete(wantAnswered.header, "Alt-Svc")
				if reply.status == http.StatusNotModified && way.either {
					delete(wantAnswered.header, "Content-Type")
				}
				if way.inspected { // the fixture has a secret
					wantArrived.header["Accept-Encoding"] = []string{"identity"}
				}
				if way.host {
					delete(wantArrived.header, "X-Original-Url")
				}
				arrived, answered := f.exchange(through, way.absolute || way.explicit && !way.inspected, request, reply)
				for _, pair := range [][2]message{{arrived, wantArrived}, {answered, wantAnswered}} {
					if !reflect.DeepEqual(pair[0].unframed(), pair[1].unframed()) {
						t.Fatalf("round %d:\n got %v\nwant %v", round, pair[0], pair[1])
					}
				}
			}
		})
	}
}

func TestTargetsThatCannotLeaveAsTheyCame(t *testing.T) {
	for _, c := range []struct {
		way        wayIn
		sent, want string
	}{
		{wayIn{explicit: true}, "//a%2fb/c", "//a%2fb/c"},
		{wayIn{explicit: true}, "//a%2fb|c", "//a%2fb%7Cc"},
		{wayIn{inspected: true, http2: true}, "/a%2fb c?d e", "/a%2fb%20c?d%20e"},
	} {
		f := newFixture(t, c.way, "", "")
		path, query, _ := strings.Cut(c.sent, "?")
		arrived, _ := f.exchange(f.newClient().http.Transport, c.way.explicit, message{method: "GET", path: path, query: query, header: http.Header{}}, message{status: 200})
		if arrived.path != serverName+c.want {
			t.Errorf("%s arrived as %s", c.sent, arrived.path)
		}
	}
}

func TestUpgradeReachesAServerThatPrefersHTTP2(t *testing.T) {
	f := newFixture(t, wayIn{inspected: true, either: true, serverEither: true}, "", "")
	by := f.newClient().http.Transport
	for _, upgrade := range []string{"", "tcp"} {
		reply := message{status: map[string]int{"": 200, "tcp": 101}[upgrade], upgrade: upgrade}
		if _, got := f.exchange(by, false, message{method: "GET", path: "/", header: http.Header{}, upgrade: upgrade}, reply); got.status != reply.status {
			t.Errorf("upgrade %q: got %v", upgrade, got)
		}
	}
}

func TestNoUpgradeCarriesUnreadRequests(t *testing.T) {
	for _, upgrade := range []string{"h2c", "H2C-14", "websocket, h2c", "TLS/1.2, HTTP/1.1", "HTTP/2.0", ""} {
		for _, way := range []wayIn{{explicit: true}, {inspected: true}} {
			f := newFixture(t, way, "", "")
			request, reply := message{method: "POST", path: "/", header: http.Header{}, upgrade: upgrade}, message{upgrade: cmp.Or(upgrade, "tcp")}
			arrived, answered := f.exchange(f.newClient().http.Transport, way.explicit, request, reply)
			if arrived.method != "POST" || arrived.header["Upgrade"] != nil || answered.header.Get("Postern-Reason") != string(reason.BadReply) {
				t.Errorf("%q: the server got %v, and the client %v", upgrade, arrived, answered)
			}
		}
	}
}

func TestProxyVerifiesTheServerOfAnHTTPSURL(t *testing.T) {
	f := newFixture(t, wayIn{inspected: true, explicit: true, absolute: true}, "", `allow "other" { domains = ["other.test"] }`)
	f.newClient().expect("", http.MethodGet, "/control", "")
	f.origin = "https://other.test" // the same server, whose certificate is not for that name
	f.newClient().expect(reason.ServerCertificate, http.MethodGet, "/", "", "Authorization", placeholder)
	f.arrived("GET /control")
	f.awaitRecord(audit.Flow, reason.ServerCertificate)
}
