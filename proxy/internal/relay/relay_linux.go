// Package relay moves bytes between sockets. It must never hold a buffer for a
// socket that is only waiting, nor turn an abort into a clean end.
package relay

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"postern/internal/socket"
)

// bufferSize holds the largest datagram.
const bufferSize = 128 << 10

// Buffers lends buffers to reads. The zero value is ready.
type Buffers struct{ pool sync.Pool }

// Read waits for bytes or a datagram, and lends them to use. At the end of a
// stream they are empty.
func (b *Buffers) Read(conn socket.Conn, use func([]byte) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var buffer *[bufferSize]byte
	var n int
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		if buffer, _ = b.pool.Get().(*[bufferSize]byte); buffer == nil {
			buffer = new([bufferSize]byte)
		}
		for n, readErr = unix.Read(int(fd), buffer[:]); errors.Is(readErr, unix.EINTR); {
			n, readErr = unix.Read(int(fd), buffer[:])
		}
		if readErr != nil {
			b.pool.Put(buffer)
		}
		return !errors.Is(readErr, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return err
	case readErr != nil:
		return readErr
	}
	defer b.pool.Put(buffer)
	return use(buffer[:n])
}

// Copy sends all that src yields to dst, and then half-closes dst.
func (b *Buffers) Copy(dst, src *net.TCPConn, count *atomic.Int64) error {
	return b.copy(dst, src, func(data []byte) error {
		n, err := dst.Write(data)
		count.Add(int64(n))
		return err
	})
}

func (b *Buffers) copy(dst, src *net.TCPConn, send func([]byte) error) error {
	write := func(data []byte) error {
		if len(data) == 0 {
			return io.EOF
		}
		if err := send(data); err != nil {
			return errors.Join(ErrWrite, err)
		}
		return nil
	}
	for {
		if err := b.Read(src, write); errors.Is(err, io.EOF) {
			_ = dst.CloseWrite() // if dst is gone, reading from it says so
			return nil
		} else if err != nil {
			return err
		}
	}
}

// ErrWrite marks an error as the destination's.
var ErrWrite = errors.New("cannot write")

// Dead reports whether the kernel has given a connection up. After a peer has
// half-closed, that is the only sign that it has gone for good.
func Dead(conn *net.TCPConn) bool {
	info := tcpInfo(conn)
	return info == nil || info.State == unix.BPF_TCP_CLOSE
}

// Flushed reports whether the peer has acknowledged all that was written, or never will.
func Flushed(conn *net.TCPConn) bool {
	info := tcpInfo(conn)
	return info == nil || info.State == unix.BPF_TCP_CLOSE || info.Unacked == 0 && info.Notsent_bytes == 0
}

func tcpInfo(conn *net.TCPConn) (info *unix.TCPInfo) {
	err := socket.Control(conn, func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	if err != nil {
		return nil
	}
	return info
}
