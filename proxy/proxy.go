// Package proxy carries the flows that a policy allows: TCP of any protocol,
// HTTP and CONNECT, UDP and ICMP echo. It must never open a socket to the
// outside except through dial, which has that very address judged and audited.
//
// It decides nothing, but carries out the judge's plans: for a packet in packet.go, for
// a connection in stream.go, and for an HTTP request, however it came, in request.go.
package proxy

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"postern/internal/judge"
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/proxy/internal/relay"
	"postern/rules"
)

// recentFlows is how many flows' late packets can be told from a scan's.
const recentFlows = 16384

// Config is what a proxy depends on.
type Config struct {
	// Sessions returns nil for a client that is not to be served.
	Sessions func(client netip.Addr) *session.Session
	// Resolve looks up a name that a client gave to the explicit proxy. It returns
	// addresses, or a refusal that it has recorded, or an error.
	Resolve func(context.Context, *session.Session, rules.Flow) ([]netip.Addr, rules.Decision, error)
	// Gate is the namespace in which clients' packets arrive.
	Gate socket.Namespace
	// Forward, if set, leaves an allowed packet's flow to a gateway's kernel, and gives the packet's fate.
	Forward func(*session.Session, session.Event, packet.Packet) packet.Fate
	// Arrived, if set, is told of each transparent connection, and gives its ends as they were before any translation.
	Arrived func(ends packet.Packet) packet.Packet
	// Supervisor is the session under which a fault is recorded before a client's is known.
	Supervisor *session.Session
}

// Proxy relays flows. Each flow ends with its session. HandlePacket is safe for
// concurrent use; the other methods are for one goroutine.
type Proxy struct {
	config  Config
	connect connector
	buffers relay.Buffers
	heads   sync.Pool // of *headBuffers
	replies replySockets
	web     *webServer
	loops   socket.Loops
	workers workers
	recent  latest[tuple, bool]
	dialed  latest[opener, dialed]
	routed  latest[netip.Addr, time.Time]

	// verdicts is held for reading from a flow's admission until the kernel is told to forward it.
	verdicts sync.RWMutex

	mu        sync.Mutex
	held      map[tuple]*heldFlow
	datagrams map[tuple]*datagramFlow
}

// tuple identifies a flow as its client sees it.
type tuple struct {
	protocol            packet.Protocol
	source, destination netip.AddrPort
}

// New makes a proxy.
func New(config Config) *Proxy {
	p := &Proxy{config: config, connect: connectOutside, held: map[tuple]*heldFlow{}, datagrams: map[tuple]*datagramFlow{}}
	p.recent.size, p.dialed.size, p.routed.size = recentFlows, recentSYNs, recentRoutes
	p.replies.open = map[replyKey]*replySocket{}
	p.workers.work, p.workers.closing = make(chan func()), make(chan struct{})
	p.web = startWebServer()
	return p
}

// StopAccepting closes the listeners. Until ctx ends, it first takes up the
// connections that have arrived.
func (p *Proxy) StopAccepting(ctx context.Context) { p.loops.Stop(ctx) }

// Close waits for the proxy's work to stop. The sessions must have ended.
func (p *Proxy) Close() {
	p.workers.close()
	p.web.close()
}

// accept calls handle, which must not block, for each connection.
func (p *Proxy) accept(listener *net.TCPListener, handle func(*net.TCPConn)) {
	p.loops.Accept(listener, func(conn *net.TCPConn) {
		defer p.config.Supervisor.Recover(nil, func() { session.Reset(conn) })
		handle(conn)
	})
}

// newStream gives a client's connection to its session, or resets it.
func (p *Proxy) newStream(conn *net.TCPConn, s *session.Session, plan session.Event, connect connector) *stream {
	if s != nil {
		if flow, _ := s.Open(plan); flow != nil {
			st := &stream{proxy: p, session: s, flow: flow, plan: plan, connect: connect}
			if st.attach(conn) {
				return st
			}
			return nil
		}
	}
	session.Reset(conn)
	return nil
}

func socketOf(client *net.TCPConn) judge.Socket {
	return judge.Socket{Protocol: rules.TCP, Port: endpoint(client.RemoteAddr()).Port()}
}

func endpoint(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	return address.CanonicalPort(tcp.AddrPort())
}
