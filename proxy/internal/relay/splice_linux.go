package relay

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// bulkSize is the piece from which splicing costs less than copying.
	bulkSize = 16 << 10
	// A user's pipes share one allowance, so a supervisor takes little of it.
	maxPipes = 8
	pipeSize = 512 << 10
)

var errNoPipe = errors.New("no pipe is free")

type pipe struct{ out, in int }

// pipes lends empty pipes. One that still holds a flow's bytes is closed, never lent again.
type pipes struct {
	mu   sync.Mutex
	free []pipe
	lent int
}

func (p *pipes) get() (one pipe, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ends [2]int
	switch last := len(p.free) - 1; {
	case last >= 0:
		one, p.free = p.free[last], p.free[:last]
	case p.lent == maxPipes || unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil:
		return one, false
	default:
		one = pipe{ends[0], ends[1]}
		_, _ = unix.FcntlInt(uintptr(one.in), unix.F_SETPIPE_SZ, pipeSize) // a small pipe works too
	}
	p.lent++
	return one, true
}

func (p *pipes) put(one pipe, empty bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent--
	if empty {
		p.free = append(p.free, one)
	} else {
		one.close()
	}
}

func (one pipe) close() { _, _ = unix.Close(one.out), unix.Close(one.in) }

// shrink closes a pipe that is not lent. Each copy that has spliced calls it at its end, so none outlasts them all.
func (p *pipes) shrink() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		p.free[last].close()
		p.free = p.free[:last]
	}
}

func splice(from, to, most int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, most, unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
		if !errors.Is(err, unix.EINTR) {
			return max(0, int(n)), err
		}
	}
}

// move waits for bytes, and has the kernel pass them on with no copy. If it returns
// errNoPipe, it has taken none: wanted said no, or there is no pipe.
func (p *pipes) move(dst, src *net.TCPConn, count *atomic.Int64, wanted func() bool) (size int, err error) {
	from, _ := src.SyscallConn() // fails only for a zero connection
	to, _ := dst.SyscallConn()
	var one pipe
	waitErr := from.Read(func(fd uintptr) (ok bool) {
		ok = wanted()
		if ok {
			one, ok = p.get()
		}
		if !ok {
			err = errNoPipe
			return true
		}
		size, err = splice(int(fd), one.in, pipeSize)
		if size == 0 {
			p.put(one, true)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil:
		return 0, err
	case size == 0:
		return 0, io.EOF
	}
	left := size
	waitErr = to.Write(func(fd uintptr) bool {
		for err = nil; left > 0 && err == nil; {
			var n int
			n, err = splice(one.out, int(fd), left)
			left -= n
			count.Add(int64(n))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	p.put(one, left == 0)
	if left > 0 {
		return size, errors.Join(ErrWrite, waitErr, err)
	}
	return size, nil
}
