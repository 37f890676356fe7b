package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

type client struct {
	proxy, relay       string
	names, connections int
	duration           time.Duration

	addresses []string
	hello     []byte
}

// name has the same length for each site, so that one ClientHello serves for all.
func name(site int) string { return fmt.Sprintf("site%04d.example.com", site) }

// prepare does what is not measured, and waits for a line that says to begin.
func (c *client) prepare() error {
	ours, theirs := net.Pipe()
	go func() { _ = tls.Client(ours, &tls.Config{ServerName: name(0)}).Handshake() }()
	c.hello = make([]byte, 2048)
	n, err := theirs.Read(c.hello)
	c.hello = c.hello[:n]
	if err != nil {
		return err
	}
	for site := 0; site < c.names && c.proxy == "" && c.relay == ""; site++ {
		found, err := net.DefaultResolver.LookupIP(context.Background(), "ip4", name(site)+".")
		if err != nil {
			return err
		}
		c.addresses = append(c.addresses, found[0].String())
	}
	return await("ready")
}

func await(news string) error {
	fmt.Println(news)
	_, err := fmt.Fscanln(os.Stdin)
	return err
}

// measure prints how many operations the workers did, and in how many seconds.
func (c *client) measure(workers int, work func(worker int, going func() bool) (int64, error)) error {
	if err := c.prepare(); err != nil {
		return err
	}
	var all errgroup.Group
	var done atomic.Int64
	start := time.Now()
	for worker := range workers {
		all.Go(func() error {
			n, err := work(worker, func() bool { return time.Since(start) < c.duration })
			done.Add(n)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	return await(fmt.Sprintln("did", done.Load(), time.Since(start).Seconds()))
}

func (c *client) dial(site int, port string) (net.Conn, error) {
	address := c.proxy + c.relay
	if address == "" {
		address = c.addresses[site] + port
	}
	conn, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp4", address)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(c.duration + time.Minute))
	}
	return conn, err
}

func readSuccess(replies *bufio.Reader) error {
	line, err := replies.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		status := string(line)
		rest, _ := io.ReadAll(io.LimitReader(replies, pageSize))
		return errors.New(status + string(rest))
	}
	for err == nil && len(line) > len("\r\n") {
		line, err = replies.ReadSlice('\n')
	}
	return err
}

// requests asks for no path twice, so that no log can fold its records.
func (c *client) requests() error {
	return c.measure(c.connections, func(worker int, going func() bool) (n int64, err error) {
		site := worker * c.names / c.connections
		conn, err := c.dial(site, ":80")
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		host, replies := name(site), bufio.NewReader(conn)
		for ; going() && err == nil; n++ {
			fmt.Fprintf(conn, "GET http://%s/pages/%d/%d HTTP/1.1\r\nHost: %[1]s\r\nUser-Agent: load/1.0\r\nAccept: */*\r\n\r\n", host, os.Getpid(), n)
			if err = readSuccess(replies); err == nil {
				_, err = replies.Discard(pageSize)
			}
		}
		return n, err
	})
}

// open sends a real ClientHello, and waits for the server's first byte.
func (c *client) open(site int, want byte) (net.Conn, error) {
	conn, err := c.dial(site, ":443")
	if err != nil {
		return nil, err
	}
	host, replies := name(site), bufio.NewReaderSize(conn, 256)
	if c.proxy != "" {
		fmt.Fprintf(conn, "CONNECT %s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n\r\n", host)
		if err := readSuccess(replies); err != nil {
			return nil, err
		}
	}
	_, _ = conn.Write(append(bytes.Replace(c.hello, []byte(name(0)), []byte(host), 1), want))
	if first, err := replies.ReadByte(); first != wantGreeting {
		return nil, errors.Join(errors.New("no greeting from "+host), err)
	}
	return conn, nil
}

func (c *client) tunnels() error {
	var next atomic.Int64
	return c.measure(c.connections, func(_ int, going func() bool) (n int64, err error) {
		for ; going(); n++ {
			conn, err := c.open(int(next.Add(1))%c.names, wantGreeting)
			if err != nil {
				return n, err
			}
			_ = conn.Close()
		}
		return n, nil
	})
}

// bulk counts the mebibytes that the server says it got.
func (c *client) bulk() error {
	return c.measure(1, func(_ int, going func() bool) (n int64, err error) {
		conn, err := c.open(0, wantSink)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		block := make([]byte, 1<<20)
		for ; going() && err == nil; n++ {
			_, err = conn.Write(block)
		}
		_ = conn.(*net.TCPConn).CloseWrite()
		if _, err := io.ReadFull(conn, block[:8]); err != nil || binary.BigEndian.Uint64(block) != uint64(n)<<20 {
			return 0, errors.Join(errors.New("the server did not get all that was sent"), err)
		}
		return n, nil
	})
}

// idle opens the connections, and keeps them until it exits.
func (c *client) idle() error {
	const workers = 10
	held := make([]net.Conn, c.connections)
	return c.measure(workers, func(worker int, _ func() bool) (n int64, err error) {
		for i := worker; i < len(held) && err == nil; i, n = i+workers, n+1 {
			held[i], err = c.open(i%c.names, wantGreeting)
		}
		return n, err
	})
}
