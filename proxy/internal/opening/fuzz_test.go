package opening

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
)

// scripted is a client that has said all that it will.
type scripted struct {
	net.Conn
	said io.Reader
}

func (s scripted) Read(buffer []byte) (int, error) { return s.said.Read(buffer) }
func (scripted) Write(data []byte) (int, error)    { return len(data), nil }

// serverReads gives the name that crypto/tls finds, if it takes the bytes for a ClientHello.
func serverReads(data []byte) (name string, accepted bool) {
	_ = tls.Server(scripted{said: bytes.NewReader(data)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name, accepted = hello.ServerName, true
		return nil, errors.New("that is enough")
	}}).Handshake()
	return name, accepted
}

// smallHello names a.test, and is short enough for a mutation to hit what matters.
func smallHello() []byte {
	body := "\x03\x03" + string(make([]byte, 32)) + "\x00\x00\x02\x13\x01\x01\x00" + "\x00\x0f\x00\x00\x00\x0b\x00\x09\x00\x00\x06a.test"
	return append([]byte{typeClientHello, 0, 0, byte(len(body))}, body...)
}

func FuzzHelloAgreesWithCryptoTLS(f *testing.F) {
	hello, warning := smallHello(), []byte{21, 3, 1, 0, 2, 1, 90}
	if name, _ := serverReads(record(hello)); name != "a.test" {
		f.Fatalf("crypto/tls reads %q in the seed", name)
	}
	oddVersion := func(body []byte) []byte { return slices.Replace(record(body), 1, 2, 2) }
	f.Add(record(hello))
	f.Add(slices.Concat(record(hello[:3]), record(hello[3:])))
	f.Add(oddVersion(hello))
	f.Add(slices.Concat(warning, record(hello)))
	f.Add(slices.Concat(oddVersion(hello[:9]), warning, record(hello[9:])))
	f.Fuzz(func(t *testing.T, data []byte) {
		want, accepted := serverReads(data)
		if kind, name := Classify(data); accepted && kind != Malformed && (kind != TLS || name != want) {
			t.Errorf("a server reads the name %q, but this is kind %d with %q", want, kind, name)
		}
	})
}

func FuzzRequestAgreesWithNetHTTP(f *testing.F) {
	for _, line := range []string{"GET / HTTP/1.1", "M-SEARCH * HTTP/1.0", "CONNECT a.test:443 HTTP/1.1", "PRI / HTTP/1.1", "PRI * HTTP/2.0"} {
		f.Add([]byte(line + "\r\nHost: a.test\r\n\r\n"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(data)))
		if err != nil || r.ProtoMajor != 1 || len(data) >= MaxSize {
			return
		}
		if kind, _ := Classify(data); kind != HTTP {
			t.Errorf("a server reads a request for %q, but this is kind %d", r.Host, kind)
		}
	})
}

func FuzzNoSplitChangesTheKind(f *testing.F) {
	for _, seed := range []string{string(record(smallHello())), "\r\nGET / HTTP/1.1\r\n", "SSH-2.0-x\r\n", "\x15\x03\x01\x00\x02\x01\x00\x16"} {
		f.Add([]byte(seed), uint16(7))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint16) {
		early, earlyName := Classify(data[:min(int(cut), len(data))])
		if kind, name := Classify(data); early != Unsure && early != Partial && (kind != early || name != earlyName) {
			t.Errorf("kind %d with %q became kind %d with %q", early, earlyName, kind, name)
		}
	})
}
