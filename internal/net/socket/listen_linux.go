package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// option is a socket option that is a number.
type option struct{ level, name, value int }

// probes sets up keep-alive probes as package net does.
var probes = []option{
	{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1}, {unix.SOL_TCP, unix.TCP_KEEPIDLE, 15}, {unix.SOL_TCP, unix.TCP_KEEPINTVL, 15}, {unix.SOL_TCP, unix.TCP_KEEPCNT, 9},
}

func set(fd int, options ...option) error {
	for _, o := range options {
		if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil {
			return err
		}
	}
	return nil
}

// open makes a socket that is yet to be bound. A transparent one can take traffic for, and answer
// as, an address that the namespace does not have.
func (n Namespace) open(a netip.AddrPort, kind int, transparent bool) (*os.File, error) {
	family, _ := Sockaddr(a)
	file, err := n(family, kind, 0)
	if err != nil {
		return nil, err
	}
	options := []option{{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}}
	if family == unix.AF_INET6 {
		options = append(options, option{unix.SOL_IPV6, unix.IPV6_V6ONLY, 1})
	}
	if transparent {
		options = append(options, option{unix.SOL_IP, unix.IP_TRANSPARENT, 1})
	}
	if err := Control(file, func(fd int) error { return set(fd, options...) }); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("listen on %s: %w", a, err)
	}
	return file, nil
}

// ListenUDP binds to an address.
func (n Namespace) ListenUDP(a netip.AddrPort, transparent bool) (*net.UDPConn, error) {
	file, err := n.open(a, unix.SOCK_DGRAM, transparent)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_, sa := Sockaddr(a)
	if err := Control(file, func(fd int) error { return unix.Bind(fd, sa) }); err != nil {
		return nil, fmt.Errorf("listen on %s: %w", a, err)
	}
	conn, err := net.FileConn(file)
	udp, _ := conn.(*net.UDPConn)
	return udp, err
}

// ListenTCP listens on an address.
func (n Namespace) ListenTCP(a netip.AddrPort, transparent bool) (*net.TCPListener, error) {
	file, err := n.open(a, unix.SOCK_STREAM, transparent)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	network := "tcp6"
	if a.Addr().Is4() {
		network = "tcp4"
	}
	// net.FileListener takes no settings, so this socket replaces package net's own before that is bound.
	listener, err := listen(network, a, func(theirs int) error {
		return Control(file, func(ours int) error { return unix.Dup3(ours, theirs, unix.O_CLOEXEC) })
	})
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = fmt.Errorf("listen on %s: %w", a, errno)
	}
	return listener, err
}

// ListenTCP is net.ListenTCP, but connections inherit their keep-alive probes. That saves each four system calls.
func ListenTCP(network string, a netip.AddrPort) (*net.TCPListener, error) {
	return listen(network, a, func(int) error { return nil })
}

func listen(network string, a netip.AddrPort, prepare func(fd int) error) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return controlRaw(raw, func(fd int) error {
			if err := prepare(fd); err != nil {
				return err
			}
			return set(fd, probes...)
		})
	}}
	listener, err := config.Listen(context.Background(), network, a.String())
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}
