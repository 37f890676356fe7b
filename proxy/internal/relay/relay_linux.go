// Package relay moves bytes between sockets. It must never hold a buffer or a pipe for a
// socket that is only waiting, nor turn an abort into a clean end.
package relay

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

// bufferSize holds the largest datagram.
const bufferSize = 128 << 10

// Buffers lends buffers and pipes to reads. The zero value is ready.
type Buffers struct {
	pool  sync.Pool
	pipes pipes
}

// Get lends a buffer.
func (b *Buffers) Get() []byte {
	if buffer, _ := b.pool.Get().(*[bufferSize]byte); buffer != nil {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

// Put takes back what Get lent.
func (b *Buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }

// Read waits for bytes or a datagram, and lends them to use. At the end of a
// stream they are empty.
func (b *Buffers) Read(conn socket.Conn, use func([]byte) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var buffer []byte
	var n int
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		buffer = b.Get()
		for n, readErr = unix.Read(int(fd), buffer); errors.Is(readErr, unix.EINTR); {
			n, readErr = unix.Read(int(fd), buffer)
		}
		if readErr != nil {
			b.Put(buffer)
		}
		return !errors.Is(readErr, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return err
	case readErr != nil:
		return readErr
	}
	defer b.Put(buffer)
	return use(buffer[:n])
}

// Pour copies through a lent buffer, whatever else the two could do.
func (b *Buffers) Pour(dst io.Writer, src io.Reader) error {
	buffer := b.Get()
	defer b.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buffer)
	return err
}

// Take is Read for a caller that keeps the bytes.
func (b *Buffers) Take(conn socket.Conn) (data []byte, err error) {
	err = b.Read(conn, func(lent []byte) error {
		data = slices.Clone(lent)
		return nil
	})
	return data, err
}

// Copy sends all that src yields to dst, and then half-closes dst.
func (b *Buffers) Copy(dst, src *net.TCPConn, count *atomic.Int64) error {
	err := b.copy(dst, src, count, func() bool { return true }, func(data []byte) error {
		n, err := dst.Write(data)
		count.Add(int64(n))
		return err
	})
	if err == nil {
		_ = dst.CloseWrite() // if dst is gone, reading from it says so
	}
	return err
}

// copy splices while the pieces are large and maySplice allows, and otherwise gives them to send.
func (b *Buffers) copy(dst, src *net.TCPConn, count *atomic.Int64, maySplice func() bool, send func([]byte) error) error {
	size, spliced := 0, false
	defer func() {
		if spliced {
			b.pipes.shrink()
		}
	}()
	write := func(data []byte) error {
		size = len(data)
		if size == 0 {
			return io.EOF
		}
		if err := send(data); err != nil {
			return errors.Join(ErrWrite, err)
		}
		return nil
	}
	for {
		err := errNoPipe
		if size >= bulkSize {
			spliced = true
			size, err = b.pipes.move(dst, src, count, maySplice)
		}
		if errors.Is(err, errNoPipe) {
			err = b.Read(src, write)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Input is what a read would find.
type Input int

// The kinds of input.
const (
	Silent Input = iota
	Pending
	Ended
)

// Peek takes nothing from the connection, and does not wait.
func Peek(conn *net.TCPConn) Input {
	var n int
	switch err := socket.Control(conn, func(fd int) (err error) {
		n, _, err = unix.Recvfrom(fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return err
	}); {
	case n > 0:
		return Pending
	case errors.Is(err, unix.EAGAIN):
		return Silent
	}
	return Ended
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
