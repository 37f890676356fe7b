package e2e

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/net/websocket"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"postern/internal/inspect/trust"
)

const (
	inspectOnlyA = `
		allow "read" {
		  domains = ["a.test"]
		  methods = ["GET"]
		}
		allow "unread" { domains = ["b.test"] }`
	apiPlaceholder = "postern-api-placeholder"
)

// Each client prints hello twice: for a.test, which is inspected, and for b.test, whose
// certificate it trusts by the system's roots or, where one is given, by a variable.
func TestClientsTrustTheRunAndAllThatTheyDidBefore(t *testing.T) {
	each := func(script string) string {
		return "set -eo pipefail; for U in https://a.test https://b.test; do " + script + "; done"
	}
	var (
		curl     = each(`curl -sS $U`)
		git      = each(`git ls-remote $U/r | grep -o hello`)
		requests = each(`/usr/bin/python3 -c "import requests; print(requests.get('$U').text, end='')"`)
	)
	for name, c := range map[string]struct{ script, variable string }{
		"curl": {curl, ""}, "curl with a bundle": {curl, "SSL_CERT_FILE"},
		"git": {git, ""}, "git with a bundle": {git, "GIT_SSL_CAINFO"},
		"requests": {requests, ""}, "requests with a bundle": {requests, "CURL_CA_BUNDLE"},
		"ssl":  {each(`/usr/bin/python3 -c "import urllib.request as u; print(u.urlopen('$U').read().decode(), end='')"`), ""},
		"node": {each(`node -e "fetch('$U').then(r => r.text()).then(t => process.stdout.write(t))"`), "NODE_EXTRA_CA_CERTS"},
		"java": {"java Get.java https://a.test https://b.test", ""},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			flags := []string{l.inspecting(inspectOnlyA)}
			l.site(packages, "203.0.113.1:443")
			store, own := "/etc/ssl/certs/ca-certificates.crt", l.path("ca.pem")
			if name == "java" {
				l.write("Get.java", `public class Get { public static void main(String[] urls) throws Exception {
					for (String url : urls) java.net.URI.create(url).toURL().openStream().transferTo(System.out); } }`)
				l.bare("sed /END/q ca.pem | keytool -importcert -noprompt -storetype JKS -storepass changeit -keystore roots.jks").exits(0)
				store, own = "/etc/ssl/certs/java/cacerts", l.path("roots.jks")
			}
			if c.variable == "" {
				l.before = func() error { return unix.Mount(own, store, "", unix.MS_BIND, "") }
			} else {
				flags = append(flags, "--env="+c.variable+"=ca.pem")
			}
			p := l.run(c.script+"; ! grep -r 'PRIVATE KEY' "+trust.Folder, flags...)
			p.prints("hello\nhello\n")
			equal(t, "noise", p.stderr.String(), "")
			l.audited("kind=http verdict=allow name=a.test", "kind=flow verdict=allow name=b.test")
			equal(t, "requests read on the way to b.test", l.count("kind=http name=b.test"), 0)
		})
	}
}

func TestTrustIsUntouchedWithoutInspection(t *testing.T) {
	l := newLab(t)
	const look = "cksum /etc/ssl/certs/ca-certificates.crt; env | grep 'CERT\\|_CA'; ls -d " + trust.Folder + " 2>/dev/null; true"
	outside := l.bare(look).stdout.String()
	l.run(look, "--allow=a.test").prints(outside)
	l.run(look, l.inspecting(inspectOnlyA)).exits(0, "SSL_CERT_FILE="+trust.Folder)
}

func TestGitPushesToOneRepositoryWithASecret(t *testing.T) {
	l := newLab(t)
	l.env = append(l.env, "API_TOKEN="+apiToken)
	policy := l.inspecting(`
		allow "ours" {
		  domains = ["a.test"]
		  git     = { fetch = ["acme/*"], push = ["acme/widgets"] }
		}
		secret "api" {
		  env     = "API_TOKEN"
		  domains = ["a.test"]
		}`)
	// The test's own user makes these, since it also serves them.
	root, commit := t.TempDir(), "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m "
	server := *l
	server.asRoot, server.work = true, root
	server.bare(`set -e; git init -q -b main seed; cd seed; ` + commit + `first
		for name in acme/widgets acme/gadgets evil/drop; do git clone -q --bare . ../$name.git; done`).exits(0)
	backend := &cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"}}
	seen := l.site(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != apiToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = http.NewResponseController(w).EnableFullDuplex()
		r.TransferEncoding = nil // net/http/cgi refuses chunks, which git-http-backend takes
		backend.ServeHTTP(w, r)
	}, "203.0.113.1:443")
	l.run(`set -e; U=https://me:$API_TOKEN@a.test; git clone -q $U/acme/gadgets.git; cd gadgets
		head -c 20000000 /dev/urandom > large; git add large; `+commit+`second; git push -q $U/acme/widgets.git main
		git push -q $U/acme/gadgets.git main || echo -n "refused "; git push -q $U/evil/drop.git main || echo -n "refused "
		git ls-remote $U/evil/drop.git || echo -n "refused "; git ls-remote https://me:guess@a.test/acme/widgets.git || echo unknown`, policy).
		exits(0, "refused refused refused unknown", "403")
	server.bare(`for name in acme/widgets acme/gadgets evil/drop; do git -C $name.git log -1 --format=%s; done`).prints("second\nfirst\nfirst\n")
	for _, part := range []string{"evil", "gadgets.git/info/refs?service=git-receive-pack", "gadgets.git/git-receive-pack"} {
		equal(t, part+" arrived", strings.Contains(seen.String(), part), false)
	}
	contains(t, l.read("gadgets/.git/config"), apiPlaceholder)
}

// trusting starts a run with a secret for a.test, and gives what a client in it needs to reach that.
func (l *lab) trusting() (*inside, *tls.Config) {
	l.env = append(l.env, "API_TOKEN="+apiToken)
	in := l.enter(l.inspecting(apiSecret))
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	return in, in.trusting()
}

func (in *inside) trusting() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(in.lab.read(fmt.Sprintf("/proc/%d/root%s/ca.pem", children(in.Process.Pid)[0], trust.Folder))))
	return &tls.Config{RootCAs: roots, ServerName: "a.test"}
}

// over is a client with one connection, which offers one version of HTTP.
func over(conn net.Conn, config *tls.Config, protocol string) *http.Transport {
	transport := &http.Transport{TLSClientConfig: config, Protocols: new(http.Protocols)}
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	transport.Protocols.SetHTTP1(protocol == "HTTP/1.1")
	transport.Protocols.SetHTTP2(protocol == "HTTP/2.0")
	return transport
}

func stars() string { return strings.Repeat("*", len(apiToken)) }

// In the tests of streams, neither side goes on until it has heard the other, so a proxy that buffers fails them.
func TestEventStreamsAreLiveAndMasked(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			l := newLab(t)
			in, config := l.trusting()
			next := make(chan struct{}, 1)
			l.site(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				for {
					w.(http.Flusher).Flush()
					select {
					case <-next:
						fmt.Fprintln(w, "data:", r.Proto, r.Header.Get("X-Api-Key"), r.Header.Get("X-Api-Key") == apiToken)
					case <-r.Context().Done():
						return
					}
				}
			}, "203.0.113.1:443")
			conn := in.tcp("203.0.113.1:443")
			request, _ := http.NewRequest(http.MethodGet, "https://a.test/", nil)
			request.Header.Set("X-Api-Key", apiPlaceholder)
			reply, err := over(conn, config, protocol).RoundTrip(request)
			check(t, err)
			defer reply.Body.Close()
			events := bufio.NewReader(reply.Body)
			for range 3 {
				next <- struct{}{}
				event, err := events.ReadString('\n')
				check(t, err)
				equal(t, "event", event, "data: "+protocol+" "+stars()+" true\n")
			}
		})
	}
}

func TestWebSocketIsLiveAndMasked(t *testing.T) {
	l := newLab(t)
	in, config := l.trusting()
	l.site(websocket.Handler(func(ws *websocket.Conn) {
		for key, text := ws.Request().Header.Get("X-Api-Key"), ""; websocket.Message.Receive(ws, &text) == nil; {
			_ = websocket.Message.Send(ws, fmt.Sprint(text, " ", key, " ", key == apiToken))
		}
	}).ServeHTTP, "203.0.113.1:443")
	settings, _ := websocket.NewConfig("wss://a.test/", "https://a.test")
	settings.Header.Set("X-Api-Key", apiPlaceholder)
	ws, err := websocket.NewClient(settings, tls.Client(in.tcp("203.0.113.1:443"), config))
	check(t, err)
	for _, text := range []string{"one", strings.Repeat("long ", 50_000), "three"} {
		var echo string
		check(t, errors.Join(websocket.Message.Send(ws, text), websocket.Message.Receive(ws, &echo)))
		equal(t, "what follows the echo", strings.TrimPrefix(echo, text), " "+stars()+" true")
	}
	check(t, ws.Close())
	in.leave().exits(0)
}

func TestGRPCIsLiveAndMasked(t *testing.T) {
	l := newLab(t)
	in, config := l.trusting()
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(l.certificate())), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		key := strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-api-key"), "")
		for m := new(healthpb.HealthCheckRequest); stream.RecvMsg(m) == nil; {
			_ = stream.SendMsg(&healthpb.HealthCheckRequest{Service: fmt.Sprint(m.GetService(), " ", key, " ", key == apiToken)})
		}
		stream.SetTrailer(metadata.Pairs("last", key))
		return status.Error(codes.Aborted, "bye "+key)
	}))
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := l.Listen("203.0.113.1:443")
	check(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	client, err := grpc.NewClient("passthrough:///a.test", grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return in.dial(unix.SOCK_STREAM, "203.0.113.1:443") }))
	check(t, err)
	defer client.Close()
	ctx := metadata.AppendToOutgoingContext(t.Context(), "x-api-key", apiPlaceholder)
	answer, err := healthpb.NewHealthClient(client).Check(ctx, &healthpb.HealthCheckRequest{})
	check(t, err)
	equal(t, "health", answer.GetStatus(), healthpb.HealthCheckResponse_SERVING)
	for range 50 { // headers sent apart from the stream's end would lose this status
		_, err = healthpb.NewHealthClient(client).Check(ctx, &healthpb.HealthCheckRequest{Service: "absent"})
		equal(t, fmt.Sprint("the status of a reply with no body, ", err), status.Code(err), codes.NotFound)
	}

	stream, err := client.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/lab.Echo/Talk")
	check(t, err)
	var echo healthpb.HealthCheckRequest
	for _, text := range []string{"one", "two", "three"} {
		check(t, errors.Join(stream.SendMsg(&healthpb.HealthCheckRequest{Service: text}), stream.RecvMsg(&echo)))
		equal(t, "echo", echo.GetService(), text+" "+stars()+" true")
	}
	check(t, stream.CloseSend())
	equal(t, "status", fmt.Sprint(stream.RecvMsg(&echo)), status.Error(codes.Aborted, "bye "+stars()).Error())
	equal(t, "trailer", strings.Join(stream.Trailer().Get("last"), ""), stars())
}

func TestLargeBodiesCrossInspectionUnchanged(t *testing.T) {
	l := newLab(t)
	l.env = append(l.env, "API_TOKEN="+apiToken)
	policy := l.inspecting(apiSecret)
	body := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), 24<<20) }
	digest := func(r io.Reader) string {
		hash := sha256.New()
		_, _ = io.Copy(hash, r)
		return fmt.Sprintf("%x\n", hash.Sum(nil))
	}
	l.site(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.Copy(w, body())
		} else {
			fmt.Fprint(w, digest(r.Body))
		}
	}, "203.0.113.1:443")
	l.run(`for version in --http1.1 --http2; do
		curl -sS $version -o large https://a.test; curl -sS $version -T large https://a.test; curl -sS $version -T - https://a.test < large; done`, policy).
		prints(strings.Repeat(digest(body()), 4))
	equal(t, "inspected requests", l.count("kind=http verdict=allow"), 6)
}

// keyEcho repeats a request's key, and returns the keys that it has seen.
func (l *lab) keyEcho() *output {
	keys := new(output)
	l.site(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(io.MultiWriter(keys, w), r.Header.Get("X-Api-Key"))
	}, "203.0.113.1:443")
	return keys
}

func TestToolsUseASecretOverInspectedTLS(t *testing.T) {
	l := newLab(t)
	l.env = append(l.env, "API_TOKEN="+apiToken)
	policy := l.inspecting(apiSecret + `
		tool "request" {
		  rules = ["web"]
		  http {
		    method  = "GET"
		    url     = "https://a.test/"
		    headers = { X-Api-Key = "` + apiPlaceholder + `" }
		  }
		}
		tool "curl" {
		  rules   = ["web"]
		  command = ["curl", "-sS", "-H", "X-Api-Key: ` + apiPlaceholder + `", "https://a.test/"]
		}`)
	keys := l.keyEcho()
	l.call(policy, "request", "{}").outputs(stars() + "\n")
	l.call(policy, "curl", "{}").outputs(stars() + "\n")
	equal(t, "keys at the server", keys.String(), apiToken+"\n"+apiToken+"\n")
}

func TestGatewayKeepsItsCAAndGivesASecretToOneClient(t *testing.T) {
	s := newSegment(t)
	chosen, other := s.machine(1, 1), s.machine(2, 2)
	policy := s.inspecting(`
		allow "web" { domains = ["a.test"] }
		secret "api" {
		  file    = "` + s.write("token", apiToken) + `"
		  domains = ["a.test"]
		  sources = ["` + chosen.ipv4 + `"]
		}`)
	keys := s.keyEcho()
	s.bare("postern ca export --state " + s.base + "/state | tee exported.pem | grep -e ---").prints("-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n")
	const get = "curl -4 -sS --cacert exported.pem -H 'X-Api-Key: " + apiPlaceholder + "' https://a.test"
	for range 2 {
		p := s.serveWith(policy, "--interface=lab0")
		chosen.sh(get).prints(stars() + "\n")
		other.sh(get).exits(0, apiPlaceholder)
		p.stop()
	}
	equal(t, "keys at the server", keys.String(), strings.Repeat(apiToken+"\n"+apiPlaceholder+"\n", 2))
}

func TestReloadMakesTheCAWhereExportFindsIt(t *testing.T) {
	l := newLab(t)
	p := l.serveWith(l.inspecting(`allow "web" { domains = ["a.test"] }`), "--listen-proxy=127.0.0.1:3128", "--state=")
	l.site(packages, "203.0.113.1:443")
	stored := l.home + "/.local/state/postern/ca.key"
	equal(t, "a CA that nothing needs", l.read(stored), "")

	policy := l.inspecting(inspectOnlyA)
	l.write(stored, "damaged")
	contains(t, l.ctl("reload").stderr.String(), "cannot use the CA in "+stored)
	l.bare("postern ca export").exits(1, "restore the file")
	l.bare("postern serve --listen-proxy=127.0.0.1:3129 "+policy).exits(125, "restore the file")
	equal(t, "the damaged file", l.read(stored), "damaged")

	check(t, os.Remove(stored))
	l.ctl("reload").exits(0)
	contains(t, l.read(stored), "PRIVATE KEY")
	l.bare("postern ca export > exported.pem; curl -sS --cacert exported.pem -x 127.0.0.1:3128 https://a.test").prints("hello\n")
	p.stop()
	l.run("ls -A ~/.local/state; ls -A ~/.local/state/postern | wc -l", "--read="+l.home+"/.local").prints("postern\n0\n")
}
