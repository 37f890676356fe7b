package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"runtime"
	"sync"

	"postern/internal/net/socket"
)

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func listen(args []string) (net.Listener, *os.File, error) {
	listener, err := socket.ListenTCP("tcp4", netip.MustParseAddrPort(args[0]))
	if err != nil {
		return nil, nil, err
	}
	log, err := os.OpenFile(args[1], os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return listener, log, err
}

// proxy parses nothing: it takes each read for a whole message, and a site's address from the digits in its name.
func proxy(args []string) error { return accept(args, relay) }

func accept(args []string, serve func(net.Conn, *os.File)) error {
	listener, log, err := listen(args)
	for err == nil {
		var client net.Conn
		if client, err = listener.Accept(); err == nil {
			go serve(client, log)
		}
	}
	return err
}

func dialSite(text []byte, port int) (net.Conn, error) {
	_, digits, found := bytes.Cut(text, []byte("site"))
	if !found {
		return nil, errors.New("no site is named")
	}
	site := 0
	for _, digit := range digits[:4] {
		site = 10*site + int(digit-'0')
	}
	return net.Dial("tcp4", fmt.Sprintf("203.0.113.%d:%d", 1+site%200, port))
}

func relay(client net.Conn, log *os.File) {
	defer client.Close()
	buffer, _ := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	n, _ := client.Read(buffer[:])
	if n == 0 {
		return
	}
	port, tunnel := 80, buffer[0] == 'C'
	if tunnel { // the lookup and the flow
		port = 443
		_, _ = log.Write(record)
		_, _ = log.Write(record)
	}
	runtime.Gosched() // here and below, as postern does
	server, err := dialSite(buffer[:n], port)
	if err != nil {
		return
	}
	defer server.Close()
	if tunnel {
		_, _ = io.WriteString(client, established)
		passBoth(client, server, log)
		return
	}
	for ; n > 0; n, _ = client.Read(buffer[:]) {
		_, _ = log.Write(record)
		runtime.Gosched()
		_, _ = server.Write(buffer[:n])
		runtime.Gosched()
		n, _ = server.Read(buffer[:])
		_, _ = client.Write(buffer[:n])
	}
}

// passBoth relays a flow, and writes the record of its end.
func passBoth(client, server net.Conn, log *os.File) {
	var replies sync.WaitGroup
	replies.Go(func() { pass(client, server) })
	pass(server, client)
	replies.Wait()
	_, _ = log.Write(record)
}

func pass(to, from net.Conn) {
	buffer, _ := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer[:])
	_ = to.(*net.TCPConn).CloseWrite()
}

// tunnels answers each connection's CONNECT.
type tunnels struct{ net.Listener }

func (t tunnels) Accept() (net.Conn, error) {
	for {
		client, err := t.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if n, _ := client.Read(make([]byte, 1024)); n > 0 {
			_, _ = io.WriteString(client, established)
			return client, nil
		}
		_ = client.Close()
	}
}

type pool struct{}

func (pool) Get() []byte       { return buffers.Get().(*[128 << 10]byte)[:] }
func (pool) Put(buffer []byte) { buffers.Put((*[128 << 10]byte)(buffer)) }

// inspect is the standard library's server and transport, with TLS on both sides, in front of a.test.
func inspect(args []string) error {
	listener, log, err := listen(args)
	pair, unfit := tls.LoadX509KeyPair(args[2], args[2])
	if err := errors.Join(err, unfit); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return http.Serve(tls.NewListener(tunnels{listener}, &tls.Config{Certificates: []tls.Certificate{pair}}), &httputil.ReverseProxy{
		BufferPool: pool{},
		Rewrite: func(r *httputil.ProxyRequest) {
			_, _ = log.Write(record)
			r.SetURL(&url.URL{Scheme: "https", Host: "a.test"})
		},
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 64, DisableCompression: true,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp4", "203.0.113.1:443") },
		},
	})
}
