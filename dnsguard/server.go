package dnsguard

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"postern/internal/audit"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

const (
	// Each session may have this many lookups under way, and this many TCP connections.
	maxQueries = 512
	maxStreams = 128
	// lookupSockets is what a lookup holds while three upstreams are all silent.
	lookupSockets = 3 * attempts

	maxQuerySize = 4096
	streamIdle   = 10 * time.Second
)

// ServeTCP answers on a listener, which the guard closes.
func (g *Guard) ServeTCP(listener *net.TCPListener) {
	g.loops.Accept(listener, func(conn *net.TCPConn) {
		defer g.supervisor.Recover(nil, func() { session.Reset(conn) })
		s := g.sessions(peerOf(conn).Addr())
		if s != nil && g.streams.take(s) {
			g.handlers.Go(func() {
				defer g.streams.give(s)
				g.serveStream(s, conn)
			})
			return
		}
		if s != nil {
			s.Record(session.Refusal(audit.DNS, rules.Flow{Protocol: rules.TCP}, reason.Limit))
		}
		session.Reset(conn)
	})
}

func (g *Guard) serveStream(s *session.Session, conn *net.TCPConn) {
	defer conn.Close()
	var pending sync.WaitGroup
	defer pending.Wait()
	// Shutting down, unlike closing, lets the queries that have arrived be judged.
	defer context.AfterFunc(g.ctx, func() { _, _ = conn.CloseRead(), conn.CloseWrite() })()
	stream := &dns.Conn{Conn: conn}
	buffer := make([]byte, maxQuerySize)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(streamIdle))
		n, err := stream.Read(buffer)
		if err != nil {
			return
		}
		g.handle(s, peerOf(conn), buffer[:n], true, &pending, func(reply []byte) {
			_ = conn.SetWriteDeadline(time.Now().Add(streamIdle))
			if _, err := stream.Write(reply); err != nil {
				_ = conn.Close()
			}
		})
	}
}

func peerOf(conn *net.TCPConn) netip.AddrPort {
	client, _ := conn.RemoteAddr().(*net.TCPAddr)
	return address.CanonicalPort(client.AddrPort())
}

// quota counts something that each session may have only so many of.
type quota struct {
	limit int
	// sockets is how many each of them can hold.
	sockets int

	mu   sync.Mutex
	used map[*session.Session]int
}

func (q *quota) take(s *session.Session) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[s] >= q.limit || !s.Reserve(q.sockets) {
		return false
	}
	if q.used == nil {
		q.used = map[*session.Session]int{}
	}
	q.used[s]++
	return true
}

func (q *quota) give(s *session.Session) {
	s.Unreserve(q.sockets)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used[s]--
	if q.used[s] == 0 {
		delete(q.used, s)
	}
}
