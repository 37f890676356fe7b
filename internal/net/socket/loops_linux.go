package socket

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// retryDelay keeps a loop from spinning while descriptors or memory are short.
	retryDelay = 20 * time.Millisecond
	// drainPatience ends the wait for a socket on which more keeps arriving.
	drainPatience = 15 * time.Second
)

// Conn is anything with a descriptor.
type Conn = syscall.Conn

// Source is a socket that a loop reads from.
type Source interface {
	Conn
	SetReadDeadline(time.Time) error
	Close() error
}

// acceptor is a listener as a Source.
type acceptor struct{ *net.TCPListener }

func (a acceptor) SetReadDeadline(t time.Time) error { return a.SetDeadline(t) }

// Loops runs the loops that read from a set of sockets. The zero value is
// ready. Its methods are for one goroutine.
type Loops struct {
	sources []Source
	stopped chan struct{}
	running sync.WaitGroup
}

// Go calls step until the loops are stopped. step reads once from source.
func (l *Loops) Go(source Source, step func() error) {
	if l.stopped == nil {
		l.stopped = make(chan struct{})
	}
	stopped := l.stopped
	l.sources = append(l.sources, source)
	l.running.Go(func() {
		for {
			if step() == nil {
				continue
			}
			select {
			case <-stopped:
				return
			case <-time.After(retryDelay):
			}
		}
	})
}

// Accept calls handle for each connection. handle must not block.
func (l *Loops) Accept(listener *net.TCPListener, handle func(*net.TCPConn)) {
	l.Go(acceptor{listener}, func() error {
		conn, err := listener.AcceptTCP()
		if err == nil {
			handle(conn)
		}
		return err
	})
}

// Stop ends the loops and closes their sockets. Until ctx ends, it first lets
// them handle everything that has arrived. A step that is under way can still answer on its socket.
func (l *Loops) Stop(ctx context.Context) {
	if l.stopped == nil {
		return
	}
	close(l.stopped)
	for _, source := range l.sources {
		for deadline := time.Now().Add(drainPatience); ctx.Err() == nil && time.Now().Before(deadline) && readable(source); {
			time.Sleep(200 * time.Microsecond)
		}
		_ = source.SetReadDeadline(time.Unix(1, 0))
	}
	lastSteps, done := context.WithTimeout(ctx, drainPatience) // one may be stuck in a write
	go func() {
		l.running.Wait()
		done()
	}()
	<-lastSteps.Done()
	for _, source := range l.sources {
		_ = source.Close()
	}
	l.running.Wait()
	l.sources, l.stopped = nil, nil
}

func readable(c Conn) bool {
	ready := false
	err := Control(c, func(fd int) error {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		ready = n > 0 || errors.Is(err, unix.EINTR)
		return nil
	})
	return err == nil && ready
}

// IsTimeout reports whether a deadline ended a read or a write.
func IsTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
