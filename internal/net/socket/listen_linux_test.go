package socket

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

var anyLoopbackPort = netip.MustParseAddrPort("127.0.0.1:0")

func must[T comparable](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func inode(c Conn) (number uint64, err error) {
	var stat unix.Stat_t
	err = Control(c, func(fd int) error { return unix.Fstat(fd, &stat) })
	return stat.Ino, err
}

func TestListenerIsTheNamespacesOwnSocket(t *testing.T) {
	var given uint64
	listener := must(Namespace(func(family, kind, protocol int) (*os.File, error) {
		file := must(Here(family, kind, protocol))
		given = must(inode(file))
		return file, nil
	}).ListenTCP(anyLoopbackPort, false))
	defer listener.Close()
	if got := must(inode(listener)); got != given {
		t.Errorf("it listens on socket %d, and was given %d", got, given)
	}
	taken := netip.MustParseAddrPort(listener.Addr().String())
	_, err := Namespace(Here).ListenTCP(taken, false)
	if !errors.Is(err, unix.EADDRINUSE) || err.Error() != "listen on "+taken.String()+": address already in use" {
		t.Errorf("a second listener got %v", err)
	}
}

func TestAcceptedConnectionIsProbedLikeADialedOne(t *testing.T) {
	for _, listener := range []*net.TCPListener{must(ListenTCP("tcp4", anyLoopbackPort)), must(Namespace(Here).ListenTCP(anyLoopbackPort, false))} {
		dialed := must(net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(listener.Addr().String()))))
		accepted := must(listener.AcceptTCP())
		for _, o := range probes {
			for _, conn := range []*net.TCPConn{dialed, accepted} {
				var got int
				err := Control(conn, func(fd int) (err error) {
					got, err = unix.GetsockoptInt(fd, o.level, o.name)
					return err
				})
				if got != o.value || err != nil {
					t.Errorf("option %v is %d (%v) at %s", o, got, err, conn.LocalAddr())
				}
			}
		}
		_, _, _ = dialed.Close(), accepted.Close(), listener.Close()
	}
}
