package proxy

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"postern/internal/plain"
	"postern/proxy/internal/opening"
)

// dialThrough has a parent proxy connect to the checked address. Given a name,
// the parent would resolve it again, and might go somewhere else.
func dialThrough(ctx context.Context, parent *url.URL, to netip.AddrPort) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", parent.Host)
	if err != nil {
		// Not wrapped: a parent that is down must not pass for a closed port.
		return nil, errors.New("the upstream proxy cannot be reached: " + err.Error())
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = askParent(conn, parent, to)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, errors.New("the upstream proxy failed: " + err.Error())
	}
	return conn, nil
}

func askParent(conn net.Conn, parent *url.URL, to netip.AddrPort) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", to)
	if parent.User != nil {
		password, _ := parent.User.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(parent.User.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// One byte at a time, since the server's greeting may follow at once.
	var head []byte
	for next := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, next[0]) {
		if len(head) == opening.MaxSize {
			return errors.New("its reply has no end")
		}
		if _, err := io.ReadFull(conn, next); err != nil {
			return err
		}
	}
	status, _, _ := strings.Cut(string(head), "\n")
	if words := strings.Fields(status); len(words) < 2 || !strings.HasPrefix(words[0], "HTTP/1.") || words[1][0] != '2' {
		return fmt.Errorf("it answered %q", plain.Clip(strings.TrimSpace(status), 100))
	}
	return nil
}
