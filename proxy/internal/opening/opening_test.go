package opening

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/cryptobyte"
)

func realHello(t *testing.T) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: "a.test"}).Handshake() }()
	buffer := make([]byte, 1<<14)
	n, err := server.Read(buffer)
	if err != nil || n < 1400 {
		t.Fatalf("want a hello with a post-quantum key share, got %d bytes, %v", n, err)
	}
	return buffer[:n]
}

func record(body []byte) []byte {
	return append([]byte{22, 3, 1, byte(len(body) >> 8), byte(len(body))}, body...)
}

func TestHelloIsTheSameAtEverySplit(t *testing.T) {
	hello := realHello(t)
	for n := 1; n < len(hello); n++ {
		if kind, _ := Classify(hello[:n]); kind != Partial {
			t.Fatalf("the first %d bytes are %d", n, kind)
		}
		if n > recordHeader {
			if kind, name := Classify(slices.Concat(record(hello[recordHeader:n]), record(hello[n:]))); kind != TLS || name != "a.test" {
				t.Fatalf("records split at %d are %d, %q", n, kind, name)
			}
		}
	}
}

func TestHelloWithTwoNamesIsMalformed(t *testing.T) {
	const one, two = "\x00\x00\x00\x06\x00\x04\x00\x00\x01a", "\x00\x00\x00\x0a\x00\x08\x00\x00\x01a\x00\x00\x01b"
	const placeholderECH = "\xfe\x0d\x00\x02\x00\x00"
	for extensions, want := range map[string]Kind{"": TLS, one: TLS, placeholderECH + one: TLS, one + one: Malformed, two: Malformed, one[:8]: Malformed} {
		b := cryptobyte.NewBuilder([]byte{typeClientHello})
		b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddBytes(make([]byte, 34+1+2+1))
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(extensions)) })
		})
		if kind, _ := Classify(record(b.BytesOrPanic())); kind != want {
			t.Errorf("%q: got %d, want %d", extensions, kind, want)
		}
	}
	endless := slices.Concat(record([]byte{typeClientHello, 0xff, 0xff, 0xff}), bytes.Repeat(record(make([]byte, 1000)), 70))
	if kind, _ := Classify(endless); kind != Malformed {
		t.Errorf("an endless hello is %d", kind)
	}
}

func TestText(t *testing.T) {
	for text, want := range map[string]Kind{
		"GET / HTTP/1.1\r\n": HTTP, "\r\n get\t/  http/1.0\n": HTTP, "M-SEARCH * HTTP/1.1\r\n": HTTP, "GET /a b HTTP/1.1\r\n": HTTP,
		"": Unsure, "GE": Unsure, "PING": Unsure, "LIST /tmp": Unsure, "\r\n": Unsure, "GET /index": Partial,
		"SSH-2.0-x\r\n": Opaque, "GET key\r\n": Opaque, "\x00\x00\x00\x08": Opaque, "*1\r\n": Opaque, "\x16\x00\x00\x00\x07\x00": Opaque,
		"PRI * HTTP/2.0\r\n": Opaque, strings.Repeat("a", 40) + "\n": Opaque, strings.Repeat("A", 33) + " / HTTP/1.1\r\n": HTTP, "GET /" + strings.Repeat("a", MaxSize): Malformed,
	} {
		if kind, _ := Classify([]byte(text)); kind != want {
			t.Errorf("%.40q: got %d, want %d", text, kind, want)
		}
	}
}

func TestShortenedLineEndsAsTheWholeWould(t *testing.T) {
	long := strings.Repeat("A", MaxSize)
	//nolint:gocritic // the spaces in the keys are part of the request line
	for start, ends := range map[string]map[string]Kind{
		long:                                   {" / HTTP/1.1\r\n": HTTP, "\n": Opaque, "\x00": Opaque, "A": Unsure},
		"FOO /" + long:                         {" HTTP/1.1\r\n": HTTP, "HTTP/1.1\r\n": Opaque},
		strings.Repeat("\r\n", MaxSize/2):      {"GET / HTTP/1.1\r\n": HTTP},
		"GET" + strings.Repeat(" ", MaxSize):   {"/ HTTP/1.1\r\n": HTTP, "HTTP/1.1\r\n": Opaque},
		strings.Repeat("A b ", MaxSize) + "HT": {"TP/1.0\n": HTTP, " TP/1.0\n": Opaque},
	} {
		if kind, _ := Classify([]byte(start)); kind != Unsure {
			t.Errorf("%.20q is %d", start, kind)
		}
		for end, want := range ends {
			short := Shorten([]byte(start))
			if kind, _ := Classify(append(short, end...)); kind != want || len(short) > 64 {
				t.Errorf("%.20q, as %q, and then %q: got %d, want %d", start, short, end, kind, want)
			}
		}
	}
}
