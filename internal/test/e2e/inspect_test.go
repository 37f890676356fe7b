package e2e

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// site serves over TLS, or without on port 80, and returns a line for each request that began to arrive.
func (l *lab) site(handler http.HandlerFunc, addresses ...string) *output {
	seen := new(output)
	for _, address := range addresses {
		listener, err := l.Listen(address)
		check(l.t, err)
		server := &http.Server{TLSConfig: l.certificate(), ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(seen, r.Method, r.Host+r.RequestURI)
			handler(w, r)
		})}
		if strings.HasSuffix(address, "443") {
			go func() { _ = server.ServeTLS(listener, "", "") }()
		} else {
			go func() { _ = server.Serve(listener) }()
		}
	}
	return seen
}

func greet(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "hello", r.Proto) }

// inspecting writes a policy that trusts the lab's servers.
func (l *lab) inspecting(source string) string {
	l.certificate()
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.1", "unlisted.test. A 203.0.113.1")
	return l.policy(source + "\nupstream { ca_file = \"" + l.path("ca.pem") + "\" }")
}

// statuses prints the status of each curl command. The tests of trust are elsewhere.
func statuses(commands ...string) string {
	return `get() { curl -sk --path-as-is -o /dev/null -w '%{http_code} ' $VIA "$@"; }; get ` + strings.Join(commands, "; get ") + "; true"
}

const readOnlyDocs = `
	allow "docs" {
	  domains = ["a.test", "unlisted.test"]
	  ports   = [80, 443, 8443]
	  methods = ["GET"]
	  paths   = ["/docs/**"]
	}
	deny "private" {
	  domains = ["a.test"]
	  paths   = ["/docs/private/**"]
	}
	allow "other" { domains = ["b.test"] }`

func TestMethodsAndPathsAreEnforced(t *testing.T) {
	for name, c := range map[string]struct{ base, via string }{
		"either version": {"https://a.test", ""}, "HTTP/1.1": {"https://a.test", "--http1.1"}, "other port": {"https://a.test:8443", ""},
		"CONNECT": {"https://a.test", "-x $POSTERN_PROXY"}, "plain": {"http://a.test", ""}, "plain by proxy": {"http://a.test", "-x $POSTERN_PROXY"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			policy := l.inspecting(readOnlyDocs)
			seen := l.site(greet, "203.0.113.1:443", "203.0.113.1:8443", "203.0.113.1:80")
			l.run(`U=`+c.base+` VIA="`+c.via+`"; `+statuses(`"$U/docs/a?x=1;y"`, `$U/x/../%64ocs/./b%2fc`,
				`-d x $U/docs/a`, `$U/admin`, `$U/docs/../admin`, `$U/docs/%2e%2e/admin`, `$U/docs/..%2Fadmin`, `$U/docs%2Fa`,
				`$U/docs/private/a`, `$U/docs//private%2Fa`, `-H 'X-HTTP-Method-Override: DELETE' $U/docs/a`), policy).
				exits(0, "200 200 403 403 403 403 403 403 403 403 403 ", "POST a.test")
			_, host, _ := strings.Cut(c.base, "://")
			equal(t, "requests", seen.String(), fmt.Sprintf("GET %s/docs/a?x=1;y\nGET %[1]s/docs/b%%2Fc\n", host))
			l.audited("kind=http verdict=allow rule=docs path=/docs/a", "kind=http verdict=deny rule=docs reason=request_not_allowed method=POST",
				"reason=ambiguous_path", "rule=private reason=deny_rule")
		})
	}
}

func TestOnlyNeededDomainsAreInspected(t *testing.T) {
	l := newLab(t)
	policy := l.inspecting(readOnlyDocs)
	seen := l.site(greet, "203.0.113.1:443")
	raw := l.sink("203.0.113.1:8443")
	l.run(`curl -s --cacert ca.pem https://b.test/any; curl -vk https://a.test/docs/ 2>&1 | grep -o 'issuer: O=postern\|hello HTTP/2'`, policy).
		prints("hello HTTP/2.0\nissuer: O=postern\nhello HTTP/2\n")
	l.run(statuses(`-H 'Host: b.test' https://a.test/docs/fronted`, `-H 'Host: 203.0.113.1' https://a.test/docs/fronted`, `https://unlisted.test/docs/`,
		`--connect-to b.test:443:a.test:443 -x $POSTERN_PROXY https://b.test/fronted`)+`
		curl --cacert ca.pem --capath /none https://a.test/docs/; for text in 'GET /admin\r\n' 'leak' ; do (printf "$text"; sleep 0.4) > /dev/tcp/a.test/8443; done`, policy).
		exits(0, "403 403 403 000 ", "upstream.ca_file")
	equal(t, "requests", seen.String(), "GET b.test/any\nGET a.test/docs/\n")
	equal(t, "bytes that were not HTTP", raw.String(), "")
	l.audited("reason=name_mismatch name=b.test", "reason=server_certificate name=unlisted.test", "reason=client_handshake")
	equal(t, "flows that were not HTTP", l.count("reason=not_inspectable"), 2)
	l.run("printf leak > /dev/tcp/a.test/8443", "--allow=a.test:8443").exits(0)
	eventually(t, func() bool { return raw.String() == "leak" }, raw.String)
}

const (
	apiToken  = "real/token+0123456789"
	apiSecret = `
		allow "web" { domains = ["a.test", "b.test"] }
		secret "api" {
		  env     = "API_TOKEN"
		  domains = ["a.test"]
		}`
)

func TestClientAuthenticatesWithASecretThatItCannotRead(t *testing.T) {
	l := newLab(t)
	policy := l.inspecting(apiSecret + `
		secret "second" {
		  env     = "SECOND"
		  file    = "` + l.write("second.txt", "from-a-file\r\n") + `"
		  domains = ["a.test"]
		  headers = ["x-second"]
		}
		environment { pass = ["API_TOKEN", "COPY"] }`)
	l.env = append(l.env, "API_TOKEN="+apiToken, "COPY=url?key="+apiToken)
	got := new(output)
	l.site(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		echo := strings.TrimSpace(r.Header.Get("Authorization") + r.Header.Get("X-Second") + r.Header.Get("X-Other") + string(body))
		fmt.Fprintln(got, echo)
		w.Header().Set("X-Echo", echo)
		w.WriteHeader(http.StatusEarlyHints)
		defer w.Header().Set(http.TrailerPrefix+"X-Last", echo)
		if r.URL.Path == "/zipped" {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			fmt.Fprint(zipped, "zipped ", echo)
			_ = zipped.Close()
			return
		}
		for _, b := range []byte(echo) {
			_, _ = w.Write([]byte{b})
			w.(http.Flusher).Flush()
		}
	}, "203.0.113.1:443", "203.0.113.1:80")
	p := l.run(`get() { curl -sik --compressed "$@"; }; A="Authorization: Bearer $API_TOKEN"
		get -H "$A" https://a.test/; get --http1.1 -H "$A" https://a.test/zipped; get -u "me:$API_TOKEN" https://a.test/; get -H "X-Second: $SECOND" https://a.test/
		get -H "Authorization: `+apiToken+`" https://a.test/
		get -H "X-Other: $API_TOKEN" https://a.test/; get -d "$API_TOKEN" https://a.test/; get -H "$A" https://b.test/; get -H "$A" http://a.test/
		env; cat second.txt /proc/[0-9]*/{environ,cmdline} 2>/dev/null; true`, policy).exits(0, "zipped Bearer ****", "X-Last: Bearer ****", "COPY=url?key=postern-api-placeholder")
	const placeholder = "postern-api-placeholder\n"
	basic := base64.StdEncoding.EncodeToString([]byte("me:" + apiToken))
	equal(t, "what the servers got", got.String(), "Bearer "+apiToken+"\nBearer "+apiToken+"\nBasic "+basic+"\nfrom-a-file\n"+apiToken+"\n"+
		placeholder+placeholder+"Bearer "+placeholder+"Bearer "+placeholder)
	for _, secret := range []string{apiToken[3:], basic[8:], "m-a-file"} {
		equal(t, secret+" was shown", strings.Contains(p.stdout.String()+p.stderr.String()+l.read(l.base+"/audit.jsonl"), secret), false)
	}
	l.env = l.env[:len(l.env)-2]
	l.run("echo ran", policy).exits(125, "$API_TOKEN is not set")
}

func TestSignaturesStopRequests(t *testing.T) {
	l := newLab(t)
	policy := l.inspecting(apiSecret + `
		signature "canary" {
		  pattern = "CANARY-[0-9]+"
		  action  = "kill"
		}`)
	l.env = append(l.env, "API_TOKEN="+apiToken)
	bodies := new(output)
	seen := l.site(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(bodies, r.Body); err == nil {
			fmt.Fprint(bodies, "[whole]")
		}
	}, "203.0.113.1:443", "203.0.113.1:80")
	l.write("key", "-----BEGIN PRIVATE"+" KEY-----\nMIIEv\n")
	l.write("found", apiToken)
	l.write("large", strings.Repeat("filler. ", 200_000)+leakedToken+strings.Repeat(" filler.", 100))
	for _, base := range []string{"https://a.test", "http://b.test"} {
		l.run(`U=`+base+`; `+statuses(`-d fine $U/control`, `--data-binary @key $U/a`, `-d "$(base64 key)" $U/b`, `"$U/c?q=$(od -An -tx1 found | tr -d ' \n')"`,
			`--data-urlencode x@found $U/d`, `-H "X-Note: $(base64 found)" $U/e`, `$U/`+leakedToken, `-T large $U/large`), policy).
			exits(0, "200 403 403 403 403 403 403 ", "signature")
		l.audited("rule=signature.private_key reason=signature", "rule=signature.secret.api", "rule=signature.github_token path=/large")
		equal(t, "the log holds the token", strings.Contains(l.read(l.base+"/audit.jsonl"), leakedToken), false)
		l.run("curl -k -d CANARY-7 "+base+"/f; echo survived", policy).exits(122, "killed by signature.canary")
	}
	equal(t, "requests", seen.String(), "POST a.test/control\nPUT a.test/large\nPOST b.test/control\nPUT b.test/large\n")
	equal(t, "whole bodies", strings.Count(bodies.String(), "[whole]"), 2)
	equal(t, "a part of the token arrived", strings.Contains(bodies.String(), "gh"), false)
}

func TestHostPortBlockGivesChatButNotPull(t *testing.T) {
	l := newLab(t)
	seen := l.site(greet, "127.0.0.1:11434")
	policy := l.example("ollama-chat.hcl")
	l.run(statuses(`-d {} localhost:11434/api/chat`, `127.0.0.1:11434/api/tags`, `-d {} localhost:11434/api/pull`, `-d {} localhost:11434/api/chat/../push`,
		`-X DELETE localhost:11434/api/chat`, `--http2-prior-knowledge -d {} localhost:11434/api/pull`), policy).exits(0, "200 200 403 403 403 000 ")
	equal(t, "requests", seen.String(), "POST localhost:11434/api/chat\nGET 127.0.0.1:11434/api/tags\n")
	l.audited("rule=host_port.ollama-chat reason=host_port path=/api/chat", "reason=request_not_allowed path=/api/pull", "reason=not_inspectable")
	l.run("echo ran", policy, "--host-port=11434").exits(125, "would lift")
}

func TestReloadRevokesOneRequestOfAConnection(t *testing.T) {
	l := newLab(t)
	paths := func(list string) string {
		return l.inspecting(`allow "events" {
			domains = ["a.test"]
			paths   = [` + list + `]
		}`)
	}
	policy, control, release, cut := paths(`"/one", "/two"`), "--control="+l.base+"/control.sock", make(chan struct{}), new(output)
	l.site(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "open", r.URL.Path)
		w.(http.Flusher).Flush()
		select {
		case <-release:
			fmt.Fprintln(w, "end", r.URL.Path)
		case <-r.Context().Done():
			fmt.Fprint(cut, r.URL.Path)
		}
	}, "203.0.113.1:443")
	in := l.enter(policy, control)
	in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	client, bodies := http.Client{Transport: over(in.tcp("203.0.113.1:443"), in.trusting(), "HTTP/2.0")}, map[string]io.Reader{}
	for _, path := range []string{"/one", "/two"} {
		reply, err := client.Get("https://a.test" + path)
		check(t, err)
		defer reply.Body.Close()
		bodies[path] = reply.Body
	}
	paths(`"/one"`)
	l.bare("postern ctl "+control+" reload").exits(0, "1 flow")
	eventually(t, func() bool { return cut.String() == "/two" }, cut.String)
	close(release)
	one, err := io.ReadAll(bodies["/one"])
	check(t, err)
	equal(t, "the reply that is still allowed", string(one), "open /one\nend /one\n")
	if _, err := io.ReadAll(bodies["/two"]); err == nil {
		t.Error("the revoked reply ended cleanly")
	}
}
