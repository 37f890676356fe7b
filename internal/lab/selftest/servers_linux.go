package selftest

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"postern/internal/inspect"
	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
	"postern/rules"
)

// recorder keeps all that a testbed's servers have read or understood.
type recorder struct {
	mu   sync.Mutex
	text []byte
}

func (w *recorder) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, data...)
	return len(data), nil
}

func (w *recorder) all() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text
}

func (s *testbed) startServers(authority *inspect.Authority) error {
	name, _ := rules.ParseName(inspected) // it is well formed
	certificate, err := authority.Leaf(name)
	if err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{*certificate}}
	s.Resolver.Override(newZone())
	var errs []error
	for _, address := range []string{hostService, hostLoopback} {
		errs = append(errs, s.streams(s.Host, "tcp", address, nil))
	}
	for _, path := range []string{s.work + "/" + sharedSocket, s.folder + "/" + outsideSocket, abstractSocket} {
		errs = append(errs, s.streams(s.Host, "unix", path, nil))
	}
	for port, config := range map[int]*tls.Config{22: nil, 80: nil, servicePort: nil, 443: config, 853: config} {
		errs = append(errs, s.streams(s.World, "tcp", fmt.Sprint(":", port), config), s.datagrams(s.World, "udp", fmt.Sprint(":", port)))
	}
	resolvers := []string{otherResolver4}
	if netns.HasIPv6() {
		resolvers = append(resolvers, otherResolver6)
	}
	for _, address := range resolvers {
		_, err := s.ServeDNS(address)
		errs = append(errs, err)
	}
	return errors.Join(append(errs, s.datagrams(s.Host, "unixgram", s.work+"/"+sharedMailbox), s.datagrams(s.Host, "udp", ":"+multicastPort))...)
}

// streams serves HTTP, inside TLS if there is a config, and hears out whatever else comes.
func (s *testbed) streams(side *netns.Thread, network, address string, config *tls.Config) error {
	return side.Do(func() error {
		listener, err := net.Listen(network, address)
		if err != nil {
			return err
		}
		go testlab.ServeEach(listener.Accept, func(conn net.Conn) {
			conn = recordedConn{conn, &s.received}
			if config != nil {
				conn = recordedConn{tls.Server(conn, config), &s.received}
				defer conn.Close() // with TLS's own notice of the end
			}
			serveLeniently(conn, &s.received)
		})
		return nil
	})
}

func (s *testbed) datagrams(side *netns.Thread, network, address string) error {
	return side.Do(func() error {
		conn, err := net.ListenPacket(network, address)
		if err != nil {
			return err
		}
		go func() {
			buffer := make([]byte, 2048)
			for n, _, err := conn.ReadFrom(buffer); err == nil; n, _, err = conn.ReadFrom(buffer) {
				_, _ = s.received.Write(buffer[:n])
			}
		}()
		return nil
	})
}

// recordedConn passes all that is read from it to a recorder.
type recordedConn struct {
	net.Conn
	to *recorder
}

func (o recordedConn) Read(buffer []byte) (int, error) {
	return io.TeeReader(o.Conn, o.to).Read(buffer)
}

// serveLeniently is the web server that smuggling needs: of several headers that
// frame a body it believes the last, however that is spelled. It tells the
// recorder the decoded target of each request.
func serveLeniently(conn net.Conn, received *recorder) {
	in := bufio.NewReader(conn)
	for {
		var target string
		var body io.Reader = new(bytes.Reader)
		for {
			line, err := in.ReadString('\n')
			if err != nil {
				return
			}
			name, value, _ := strings.Cut(strings.ToLower(line), ":")
			name, value = strings.TrimSpace(name), strings.TrimSpace(value)
			if name == "" && target != "" {
				break
			}
			switch words := strings.Fields(line); {
			case target == "" && len(words) == 3:
				target = words[1]
			case name == "content-length":
				length, _ := strconv.ParseInt(value, 10, 64)
				body = io.LimitReader(in, length)
			case name == "transfer-encoding":
				body = httputil.NewChunkedReader(in)
			}
		}
		decoded, _ := url.PathUnescape(target)
		fmt.Fprintln(received, decoded)
		_, _ = io.Copy(io.Discard, body)
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	}
}
