package alert

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/audit"
	"postern/internal/test/pki"
	"postern/rules"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func prepare(t *testing.T, body string, files map[string]string, roots *x509.CertPool) (Plan, error) {
	folder := t.TempDir()
	files["p.hcl"] = "alert \"a\" {\n" + body + "\n}"
	for name, content := range files {
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	policy, err := rules.Load(rules.Input{Paths: []string{folder}})
	check(t, err)
	return Prepare(policy, func() *x509.CertPool { return roots })
}

var kill = audit.Record{Seq: 7, Entry: audit.Entry{Decision: audit.Decision{
	Session: "builder", Verdict: "kill", Reason: "kill_rule", Rule: `<!channel> "x"`, Name: "loot.evil.example",
}}}

func TestChatsGetTheirOwnFormsWithTheURLAndHeadersFromFiles(t *testing.T) {
	for format, want := range map[string]string{"slack": `"type":"plain_text"`, "teams": `"contentType":"application/vnd.microsoft.card.adaptive"`} {
		var got string
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); json.Valid(body) {
				got = fmt.Sprint(r.URL, " ", r.Header.Get("Authorization"), " ", string(body))
			}
		}))
		plan, err := prepare(t, fmt.Sprintf("webhook_file = \"url\"\nheader_file = \"headers\"\nformat = %q", format),
			map[string]string{"url": "\ufeff " + server.URL + "/hook \r\n", "headers": "\r\nauthorization: Bearer x\r\n"}, nil)
		check(t, err)
		check(t, plan.receivers[0].deliver(t.Context(), kill, nil))
		server.Close()
		if !strings.HasPrefix(got, "/hook Bearer x {") || !strings.Contains(got, want) || !strings.Contains(got, "loot[.]evil[.]example") || len(plan.Secrets) != 2 {
			t.Errorf("%s: %s", format, got)
		}
	}
	for _, files := range []map[string]string{{"url": "hunter2", "headers": "a: b"}, {"url": "https://a.example", "headers": "hunter2"}} {
		if _, err := prepare(t, "webhook_file = \"url\"\nheader_file = \"headers\"", files, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v: %v", files, err)
		}
	}
}

func TestSyslogOverTLSIsVerifiedAndFramed(t *testing.T) {
	text, roots := []byte(pki.SelfSigned("127.0.0.1")), x509.NewCertPool()
	pair, err := tls.X509KeyPair(text, text)
	check(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	check(t, err)
	defer listener.Close()
	received := make(chan string)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			message, _ := io.ReadAll(conn)
			received <- string(message)
		}
	}()
	plan, err := prepare(t, fmt.Sprintf(`syslog = "tls://%s"`, listener.Addr()), map[string]string{}, roots)
	check(t, err)
	if err := plan.receivers[0].deliver(t.Context(), kill, []byte("{}\n")); err == nil || <-received != "" {
		t.Fatal("a server that is not trusted got the alert")
	}
	roots.AppendCertsFromPEM(text)
	check(t, plan.receivers[0].deliver(t.Context(), kill, []byte("{}\n")))
	if length, message, _ := strings.Cut(<-received, " "); length != fmt.Sprint(len(message)) || !strings.HasPrefix(message, "<34>1 ") || !strings.HasSuffix(message, " {}") {
		t.Errorf("%s %q", length, message)
	}
}
