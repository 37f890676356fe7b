package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/judge"
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/rules"
)

const (
	serverName = "api.test"
	// The fixture's policy has one secret, which is for serverName.
	secretValue = "value-7f3a9c1e5b"
	placeholder = "postern-api-placeholder"
	// patience only ends a test that has failed.
	patience = 10 * time.Second
)

// serverAddress is pinned to serverName. No socket is ever opened to it.
var serverAddress = netip.MustParseAddr("203.0.113.1")

// wayIn is how a client's requests reach the proxy.
type wayIn struct {
	name                      string
	explicit, inspected, host bool
	// A client or a server speaks HTTP/1.1, unless it speaks only HTTP/2, or either.
	http2, either, serverHTTP2, serverEither bool
	// absolute is a client that gives the proxy an https URL in the clear.
	absolute bool
}

var waysIn = []wayIn{
	{name: "transparent"},
	{name: "explicit", explicit: true},
	{name: "inspected", inspected: true},
	{name: "inspected HTTP2", inspected: true, http2: true, serverHTTP2: true},
	{name: "inspected HTTP2 to HTTP1", inspected: true, http2: true},
	{name: "inspected HTTP1 to HTTP2", inspected: true, either: true, serverHTTP2: true},
	{name: "https URL", inspected: true, explicit: true, absolute: true},
	{name: "inspected in CONNECT", inspected: true, explicit: true},
	{name: "host port", host: true},
}

// arrival is a request as the server got it.
type arrival struct {
	line, body string
	header     http.Header
}

// fixture is a proxy with one session, one way in, and a server on the loopback to which every dial leads.
// The server echoes the Authorization header and the body. For /stream, it sends whatever is put in events.
type fixture struct {
	*testing.T
	way     wayIn
	proxy   *Proxy
	session *session.Session
	// origin begins the server's URLs.
	origin string

	events chan string
	// abandoned gets a value when a stream's connection ends under the server.
	abandoned chan struct{}
	// handler, if set, takes the server's place.
	handler atomic.Pointer[http.HandlerFunc]
	// These are called before each dial and each record, if they are set.
	onDial   atomic.Pointer[func()]
	onRecord atomic.Pointer[func(audit.Entry)]

	lookups atomic.Int64

	server netip.AddrPort
	door   *net.TCPListener
	// trusted has postern's CA, and roots the server's.
	trusted, roots *x509.CertPool
	secretFile     string
	// accepting keeps calls of ServeTransparent apart.
	accepting sync.Mutex

	mu       sync.Mutex
	arrivals []arrival
	records  []audit.Entry
	// recorded is closed and replaced at each record.
	recorded chan struct{}
}

// newFixture allows the server for the requests that the attributes describe. blocks is more of the policy.
func newFixture(t *testing.T, way wayIn, attributes, blocks string) *fixture {
	f := &fixture{
		T: t, way: way, origin: "http://" + serverName, secretFile: filepath.Join(t.TempDir(), "secret"),
		events: make(chan string, 1), abandoned: make(chan struct{}, 8), recorded: make(chan struct{}), trusted: x509.NewCertPool(),
	}
	f.check(os.WriteFile(f.secretFile, []byte(secretValue), 0o600))
	if way.host || way.explicit {
		f.door = f.listen()
	}
	name, _ := rules.ParseName(serverName)
	f.roots = f.startServer(name)

	policy := f.policy(attributes, blocks)
	inspector, err := inspect.Prepare(policy, inspect.NewAuthority)
	f.check(err)
	inspector.Roots = func() *x509.CertPool { return f.roots }
	f.trusted.AppendCertsFromPEM(inspector.Authority.Certificate())
	log, err := audit.Open(os.DevNull, audit.Options{Observe: f.observe})
	f.check(err)
	f.session, err = session.Start(session.Config{ID: "s", Policy: policy, Log: log, Own: new(address.Own), Inspector: new(atomic.Pointer[inspect.Inspector])})
	f.check(err)
	f.session.SetInspector(inspector)
	f.session.Pin(name, serverAddress, time.Hour)

	f.proxy = New(Config{
		Supervisor: f.session, Sessions: func(netip.Addr) *session.Session { return f.session },
		Resolve: func(context.Context, *session.Session, rules.Flow) ([]netip.Addr, rules.Decision, error) {
			f.lookups.Add(1)
			return []netip.Addr{serverAddress}, rules.Decision{Verdict: rules.Allow}, nil
		},
	})
	f.proxy.connect = func(ctx context.Context, _ *rules.Policy, _ judge.Plan) (net.Conn, error) {
		return socket.Namespace(f.socketToServer).Dial(ctx, unix.SOCK_STREAM, 0, f.server)
	}
	switch {
	case way.host:
		f.origin = "http://" + f.door.Addr().String()
		f.proxy.ServeLoopback(f.door, f.socketToServer, endpoint(f.door.Addr()).Port(), f.session, judge.HostPort, false)
	case way.explicit:
		f.proxy.ServeExplicit(f.door)
	}
	t.Cleanup(func() {
		f.accepting.Lock()
		defer f.accepting.Unlock()
		f.proxy.StopAccepting(t.Context())
		f.session.End()
		f.proxy.Close()
		f.check(log.Close())
	})
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) listen() *net.TCPListener {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	f.check(err)
	return listener
}

// policy names a parent proxy, which is never dialed, so that the machine needs no route to serverAddress.
func (f *fixture) policy(attributes, blocks string) *rules.Policy {
	f.Helper()
	rule := fmt.Sprintf("allow \"api\" {\ndomains = [%q]", serverName)
	if f.way.host {
		rule = fmt.Sprintf("host_port \"api\" {\nport = %d", endpoint(f.door.Addr()).Port())
	}
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": fmt.Appendf(nil, `
		upstream { proxy = "http://127.0.0.1:1" }
		secret "api" {
		  file    = %q
		  domains = [%q]
		}
		%s
		%s
		}
		%s`, f.secretFile, serverName, rule, attributes, blocks)}})
	f.check(err)
	return policy
}

// startServer returns what the server's certificate chains to.
func (f *fixture) startServer(name rules.Name) *x509.CertPool {
	server, roots := httptest.NewUnstartedServer(f), x509.NewCertPool()
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	f.server = endpoint(server.Listener.Addr())
	f.Cleanup(server.Close)
	if !f.way.inspected {
		server.Start()
		return roots
	}
	authority, err := inspect.NewAuthority()
	f.check(err)
	leaf, err := authority.Leaf(name)
	f.check(err)
	roots.AppendCertsFromPEM(authority.Certificate())
	f.origin, server.TLS, server.EnableHTTP2 = "https://"+serverName, &tls.Config{Certificates: []tls.Certificate{*leaf}}, f.way.serverHTTP2 || f.way.serverEither
	if f.way.serverEither {
		server.TLS.NextProtos = []string{protocolHTTP2, protocolHTTP1}
	}
	server.StartTLS()
	return roots
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler := f.handler.Load(); handler != nil {
		(*handler)(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	f.mu.Lock()
	f.arrivals = append(f.arrivals, arrival{r.Method + " " + r.RequestURI, string(body), r.Header})
	f.mu.Unlock()
	if r.URL.Path != "/stream" {
		w.Header().Set("Echo", r.Header.Get("Authorization"))
		_, _ = io.WriteString(w, r.Header.Get("Authorization")+string(body))
		return
	}
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case event := <-f.events:
			_, _ = io.WriteString(w, event)
		case <-r.Context().Done():
			f.abandoned <- struct{}{}
			return
		}
	}
}

// socketToServer stands in for a namespace. Its socket is on its way to the server
// already, and a second connect only reports how that went, whatever address it is given.
func (f *fixture) socketToServer(_, kind, protocol int) (*os.File, error) {
	if hook := f.onDial.Load(); hook != nil {
		(*hook)()
	}
	file, err := socket.Here(unix.AF_INET, kind, protocol)
	if err != nil {
		return nil, err
	}
	return file, socket.Control(file, func(fd int) error {
		_ = unix.Connect(fd, &unix.SockaddrInet4{Addr: f.server.Addr().As4(), Port: int(f.server.Port())})
		return nil
	})
}

// dialTransparent plays the kernel: it shows the proxy a SYN for serverAddress, and then brings it the connection.
func (f *fixture) dialTransparent(to string) (net.Conn, error) {
	f.accepting.Lock()
	defer f.accepting.Unlock()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer f.proxy.ServeTransparent(listener)
	conn, _, err := f.knock(listener, to)
	return conn, err
}

// knock leaves the connection in the listener.
func (f *fixture) knock(listener *net.TCPListener, to string) (net.Conn, *heldFlow, error) {
	conn, err := net.Dial("tcp4", listener.Addr().String())
	if err != nil {
		return nil, nil, err
	}
	syn := packet.Packet{
		Kind: packet.Opening, Protocol: packet.TCP, Sequence: sequence.Add(1), Source: endpoint(conn.LocalAddr()),
		Destination: netip.MustParseAddrPort(strings.Replace(to, serverName, serverAddress.String(), 1)),
	}
	fates := make(chan packet.Fate, 1)
	f.proxy.HandlePacket(f.session, syn, false, func(fate packet.Fate) { fates <- fate })
	if fate := <-fates; fate != packet.Relay {
		_ = conn.Close()
		return nil, nil, fmt.Errorf("the SYN's fate is %d", fate)
	}
	f.proxy.mu.Lock()
	defer f.proxy.mu.Unlock()
	key := tuple{packet.TCP, syn.Source, syn.Destination}
	held := f.proxy.held[key]
	f.proxy.held[tuple{packet.TCP, syn.Source, endpoint(listener.Addr())}] = held
	delete(f.proxy.held, key)
	return conn, held, nil
}

// client has connections of its own, which it keeps between requests.
type client struct {
	*fixture
	http http.Client
}

func (f *fixture) newClient() *client {
	transport := f.newTransport(f.trusted, !f.way.http2, f.way.http2 || f.way.either)
	transport.DialContext = func(_ context.Context, _, to string) (net.Conn, error) {
		if f.door == nil {
			return f.dialTransparent(to)
		}
		return net.Dial("tcp4", f.door.Addr().String())
	}
	if f.way.absolute {
		transport.DialTLSContext = transport.DialContext
		return &client{f, http.Client{Transport: inAbsoluteForm{transport}, Timeout: patience}}
	}
	if f.way.explicit {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: f.door.Addr().String()})
	}
	return &client{f, http.Client{Transport: transport, Timeout: patience}}
}

func (f *fixture) newTransport(roots *x509.CertPool, http1, http2 bool) *http.Transport {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, Protocols: new(http.Protocols), DisableCompression: true}
	transport.Protocols.SetHTTP1(http1)
	transport.Protocols.SetHTTP2(http2)
	f.Cleanup(transport.CloseIdleConnections)
	return transport
}

type inAbsoluteForm struct{ *http.Transport }

func (t inAbsoluteForm) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Opaque == "" {
		r.URL.Opaque = "//" + r.URL.Host + r.URL.EscapedPath()
	}
	return t.Transport.RoundTrip(r)
}

// send returns once the reply's head has come. header holds names and values in turn.
func (c *client) send(method, path, body string, header ...string) (*http.Response, error) {
	r, err := http.NewRequest(method, c.origin+path, strings.NewReader(body))
	c.check(err)
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return c.http.Do(r)
}

// answer is a whole reply.
type answer struct {
	status int
	header http.Header
	body   string
}

func (c *client) try(method, path, body string, header ...string) (answer, error) {
	reply, err := c.send(method, path, body, header...)
	if err != nil {
		return answer{}, err
	}
	defer reply.Body.Close()
	if c.way.http2 != (reply.ProtoMajor == 2) {
		c.Errorf("the reply came in %s", reply.Proto)
	}
	text, err := io.ReadAll(reply.Body)
	return answer{reply.StatusCode, reply.Header, string(text)}, err
}

// expect makes a request that must be refused for a reason or, with none, be served.
func (c *client) expect(why rules.Reason, method, path, body string, header ...string) answer {
	c.Helper()
	a, err := c.try(method, path, body, header...)
	c.check(err)
	status := http.StatusOK
	if why != "" {
		status = http.StatusForbidden
	}
	if a.status != status || a.header.Get("Postern-Reason") != string(why) {
		c.Fatalf("%s %s: got %d %q, want %d %q: %s", method, path, a.status, a.header.Get("Postern-Reason"), status, why, a.body)
	}
	return a
}

// arrived checks that the server has had just these requests, each given as "GET /path".
func (f *fixture) arrived(want ...string) []arrival {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.EqualFunc(f.arrivals, want, func(a arrival, line string) bool { return a.line == line }) {
		f.Fatalf("the server got %v, want %q", f.arrivals, want)
	}
	return slices.Clone(f.arrivals)
}

func (f *fixture) observe(e audit.Entry) {
	if hook := f.onRecord.Load(); hook != nil {
		(*hook)(e)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.records = append(f.records, e)
	close(f.recorded)
	f.recorded = make(chan struct{})
}

// awaitRecord returns the first record of that kind with that reason.
func (f *fixture) awaitRecord(kind audit.Kind, why rules.Reason) audit.Entry {
	f.Helper()
	for timeout := time.After(patience); ; {
		f.mu.Lock()
		records, next := f.records, f.recorded
		f.mu.Unlock()
		if i := slices.IndexFunc(records, func(e audit.Entry) bool { return e.Kind == kind && e.Reason == string(why) }); i >= 0 {
			return records[i]
		}
		select {
		case <-next:
		case <-timeout:
			f.Fatalf("no %s record for %s among %+v", kind, why, records)
		}
	}
}

func (f *fixture) notLogged(text string) {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if log := fmt.Sprintf("%+v", f.records); strings.Contains(log, text) {
		f.Errorf("%q is in the log: %s", text, log)
	}
}

// sequence keeps a SYN from a port that is used again from passing for a repeat.
var sequence atomic.Uint32
