package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// origin serves every address of its namespace.
func origin() error {
	var all errgroup.Group
	for address, serve := range map[string]func(*net.TCPConn){":80": servePages, ":443": serveTunnel} {
		listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp4", address)
		if err != nil {
			return err
		}
		all.Go(func() error {
			for {
				conn, err := listener.(*net.TCPListener).AcceptTCP()
				if err != nil {
					return err
				}
				go func() {
					defer conn.Close()
					serve(conn)
				}()
			}
		})
	}
	fmt.Println("ready")
	return all.Wait()
}

func servePages(conn *net.TCPConn) {
	page := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s",
		pageSize, strings.Repeat("x", pageSize))
	for buffer := make([]byte, 1024); ; {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		if bytes.HasSuffix(buffer[:n], []byte("\r\n\r\n")) {
			_, _ = conn.Write(page)
		}
	}
}

func serveTunnel(conn *net.TCPConn) {
	const header = 5
	buffer := make([]byte, 2048)
	n, err := io.ReadAtLeast(conn, buffer, header)
	end := header + int(binary.BigEndian.Uint16(buffer[3:]))
	if err == nil && n <= end {
		_, err = io.ReadAtLeast(conn, buffer[n:], end+1-n)
	}
	if err != nil {
		return
	}
	_, _ = conn.Write([]byte{wantGreeting})
	if buffer[end] == wantSink {
		_, _ = conn.Write(binary.BigEndian.AppendUint64(nil, discard(conn)))
		return
	}
	_, _ = conn.Read(buffer[:1])
}

// discard has the kernel drop what arrives, with no copy.
func discard(conn *net.TCPConn) (total uint64) {
	raw, _ := conn.SyscallConn()
	room := make([]byte, 4<<20)
	_ = raw.Read(func(fd uintptr) bool {
		for {
			n, _, err := unix.Recvfrom(int(fd), room, unix.MSG_TRUNC)
			if n <= 0 {
				return !errors.Is(err, unix.EAGAIN)
			}
			total += uint64(n)
		}
	})
	return total
}
