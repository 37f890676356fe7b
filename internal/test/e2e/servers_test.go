package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"

	"postern/internal/test/pki"
)

// web serves "hello HOST/PATH", and returns the requests that it has seen, one to a line.
func (l *lab) web(addresses ...string) *output {
	l.t.Helper()
	seen := new(output)
	handler := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(seen, r.Host+r.URL.Path)
		fmt.Fprintln(w, "hello", r.Host+r.URL.Path)
	}
	for _, address := range addresses {
		if !strings.HasSuffix(address, "443") {
			check(l.t, l.ServeHTTP(address, handler))
			continue
		}
		listener, err := l.Listen(address)
		check(l.t, err)
		server := &http.Server{Handler: http.HandlerFunc(handler), TLSConfig: l.certificate(), ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.ServeTLS(listener, "", "") }()
	}
	return seen
}

// certificate is good for the tests' names. Clients find it in ca.pem.
func (l *lab) certificate() *tls.Config {
	if pair, err := tls.LoadX509KeyPair(l.path("ca.pem"), l.path("ca.pem")); err == nil {
		return &tls.Config{Certificates: []tls.Certificate{pair}}
	}
	l.write("ca.pem", pki.SelfSigned("a.test", "b.test", "evil.test", "example.com", "git.example.com"))
	return l.certificate()
}

// sink keeps all that it is sent, and at the end of that says how much it was.
func (l *lab) sink(addresses ...string) *output {
	l.t.Helper()
	seen := new(output)
	for _, address := range addresses {
		check(l.t, l.ServeTCP(address, func(conn *net.TCPConn) {
			n, _ := io.Copy(seen, conn)
			fmt.Fprint(conn, "got ", n)
		}))
	}
	return seen
}

func (l *lab) echoUDP(address string) {
	l.t.Helper()
	conn, err := l.ListenUDP(address)
	check(l.t, err)
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
}

// hello is a real ClientHello, with a post-quantum key share.
func hello(t testing.TB, name string) string {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	buffer := make([]byte, 1<<14)
	n, err := server.Read(buffer)
	check(t, err)
	return string(buffer[:n])
}

func get(target, host string) string {
	return "GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n"
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in %q", part, text)
		}
	}
}
