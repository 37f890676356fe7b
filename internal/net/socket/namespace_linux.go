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
	"syscall"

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
	return controlRaw(raw, do)
}

func controlRaw(raw syscall.RawConn, do func(fd int) error) error {
	var inner error
	err := raw.Control(func(fd uintptr) { inner = do(int(fd)) })
	return errors.Join(err, inner)
}

// Sockaddr is an address as system calls take it.
func Sockaddr(a netip.AddrPort) (family int, sa unix.Sockaddr) {
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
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

// AckWithData is the Control of a dialer whose first bytes are at hand. It has the handshake's last packet carry them.
func AckWithData(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_DEFER_ACCEPT, 1) }) // without it, there is one more packet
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
