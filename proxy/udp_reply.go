package proxy

import (
	"errors"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

// replySockets holds the sockets that answer clients in their servers' names. One client's flows to
// one port of a server share a socket, since the kernel binds each further one more slowly than the last.
type replySockets struct {
	mu   sync.Mutex
	open map[replyKey]*replySocket
}

type replyKey struct {
	client netip.Addr
	server netip.AddrPort
}

type replySocket struct {
	*net.UDPConn
	users int
}

// replier is one flow's share of a socket. Once Close has returned, it sends nothing.
type replier struct {
	*net.UDPConn
	client unix.Sockaddr

	mu sync.Mutex
	// leave is nil once it is closed.
	leave func()
}

func (s *replySockets) share(gate socket.Namespace, flow tuple) (*replier, error) {
	key := replyKey{flow.source.Addr(), flow.destination}
	s.mu.Lock()
	defer s.mu.Unlock()
	shared := s.open[key]
	if shared == nil {
		conn, err := gate.ListenUDP(flow.destination, true)
		if err != nil {
			return nil, err
		}
		shared = &replySocket{UDPConn: conn}
		s.open[key] = shared
	}
	shared.users++
	_, client := socket.Sockaddr(flow.source)
	return &replier{UDPConn: shared.UDPConn, client: client, leave: func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		shared.users--
		if shared.users == 0 {
			delete(s.open, key)
			_ = shared.Close()
		}
	}}, nil
}

// send fails only if the share is closed. Any other trouble loses one datagram.
func (r *replier) send(data []byte) error {
	raw, err := r.SyscallConn()
	if err != nil {
		return err
	}
	var closed error
	err = raw.Write(func(fd uintptr) (done bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.leave == nil {
			closed = net.ErrClosed
			return true
		}
		return !errors.Is(unix.Sendto(int(fd), data, 0, r.client), unix.EAGAIN)
	})
	return errors.Join(err, closed)
}

func (r *replier) Close() error {
	r.mu.Lock()
	leave := r.leave
	r.leave = nil
	r.mu.Unlock()
	if leave != nil {
		leave()
	}
	return nil
}
