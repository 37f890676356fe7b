// Package socket makes and serves sockets that belong to a network namespace
// other than the process's own. It must never fall back to the process's own.
package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Namespace opens a non-blocking socket in one network namespace.
type Namespace func(family, kind, protocol int) (*os.File, error)

// Here is the namespace of the calling thread.
func Here(family, kind, protocol int) (*os.File, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// Control calls do with the descriptor of a file or a connection.
func Control(c Conn, do func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = do(int(fd)) })
	return errors.Join(err, inner)
}

// Sockaddr is an address as system calls take it.
func Sockaddr(a netip.AddrPort) (family int, sa unix.Sockaddr) {
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

// bind makes a bound socket. A transparent one can take traffic for, and answer
// as, an address that the namespace does not have.
func (n Namespace) bind(a netip.AddrPort, kind int, transparent bool) (*os.File, error) {
	family, sa := Sockaddr(a)
	file, err := n(family, kind, 0)
	if err != nil {
		return nil, err
	}
	options := [][2]int{{unix.SOL_SOCKET, unix.SO_REUSEADDR}}
	if family == unix.AF_INET6 {
		options = append(options, [2]int{unix.SOL_IPV6, unix.IPV6_V6ONLY})
	}
	if transparent {
		options = append(options, [2]int{unix.SOL_IP, unix.IP_TRANSPARENT})
	}
	err = Control(file, func(fd int) error {
		for _, option := range options {
			if err := unix.SetsockoptInt(fd, option[0], option[1], 1); err != nil {
				return err
			}
		}
		if err := unix.Bind(fd, sa); err != nil || kind != unix.SOCK_STREAM {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("listen on %s: %w", a, err)
	}
	return file, nil
}

// ListenTCP listens on an address.
func (n Namespace) ListenTCP(a netip.AddrPort, transparent bool) (*net.TCPListener, error) {
	file, err := n.bind(a, unix.SOCK_STREAM, transparent)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

// ListenUDP binds to an address.
func (n Namespace) ListenUDP(a netip.AddrPort, transparent bool) (*net.UDPConn, error) {
	file, err := n.bind(a, unix.SOCK_DGRAM, transparent)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := net.FileConn(file)
	udp, _ := conn.(*net.UDPConn)
	return udp, err
}

// Dial connects a socket of any kind.
func (n Namespace) Dial(ctx context.Context, kind, protocol int, a netip.AddrPort) (net.Conn, error) {
	family, sa := Sockaddr(a)
	file, err := n(family, kind, protocol)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	var result error
	err = raw.Write(func(fd uintptr) bool {
		// Connecting again reports how the first attempt went.
		result = unix.Connect(int(fd), sa)
		return !errors.Is(result, unix.EINPROGRESS) && !errors.Is(result, unix.EALREADY) && !errors.Is(result, unix.EINTR)
	})
	switch {
	case err != nil:
		return nil, errors.Join(ctx.Err(), err)
	case result != nil:
		return nil, fmt.Errorf("connect to %s: %w", a, result)
	}
	return net.FileConn(file)
}

// CanPing reports whether this process may send ICMP echo requests.
func CanPing() bool {
	for _, kind := range []int{unix.SOCK_DGRAM, unix.SOCK_RAW} {
		if file, err := Here(unix.AF_INET, kind, unix.IPPROTO_ICMP); err == nil {
			return file.Close() == nil
		} else if IsShortage(err) { // the ping itself will say so
			return true
		}
	}
	return false
}
