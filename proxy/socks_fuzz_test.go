package proxy

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"testing"
	"testing/iotest"
)

// naiveSOCKS reads a greeting and a request that are all there, after the first byte.
func naiveSOCKS(data []byte) (request string, rest []byte, ok bool) {
	defer func() { ok = recover() == nil && ok }() // the data ended too soon
	data = slices.Clip(data)
	methods, data := data[1:1+int(data[0])], data[1+int(data[0]):]
	if !slices.Contains(methods, 0) || data[0] != 5 {
		return "", nil, false
	}
	var host string
	switch data[3] {
	case 1:
		host, rest = netip.AddrFrom4([4]byte(data[4:8])).String(), data[8:]
	case 4:
		host, rest = netip.AddrFrom16([16]byte(data[4:20])).String(), data[20:]
	case 3:
		host, rest = string(data[5:5+int(data[4])]), data[5+int(data[4]):]
	}
	return fmt.Sprintf("%d %q %d", data[1], host, int(rest[0])<<8|int(rest[1])), rest[2:], true
}

func FuzzSOCKSAgreesWithANaiveTwin(f *testing.F) {
	f.Add([]byte("\x01\x00\x05\x01\x00\x01\x0a\x00\x00\x01\x00\x50GET"))
	f.Add([]byte("\x02\x02\x00\x05\x01\x00\x03\x06a.test\x01\xbb"))
	f.Add([]byte("\x01\x00\x05\x03\x00\x04" + string(make([]byte, 18))))
	f.Add([]byte("\x01\x02"))
	f.Fuzz(func(t *testing.T, data []byte) {
		unread := bytes.NewBuffer(data)
		command, host, port, err := readSOCKS(struct {
			io.Reader
			io.Writer
		}{iotest.HalfReader(unread), io.Discard})
		got := fmt.Sprintf("%d %q %s", command, host, port)
		if want, rest, ok := naiveSOCKS(data); ok != (err == nil) || ok && (got != want || !bytes.Equal(unread.Bytes(), rest)) {
			t.Errorf("got %s, %v, leaving %q; want %s, %v, leaving %q", got, err, unread, want, ok, rest)
		}
	})
}
