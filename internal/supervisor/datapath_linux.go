package supervisor

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"postern/dnsguard"
	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/proxy"
	"postern/rules"
)

// lookupBuffer holds a burst of a few thousand lookups.
const lookupBuffer = 1 << 20

// DataPath is the resolver, the proxy and the packet queues, which run and serve use alike.
type DataPath struct {
	Resolver *dnsguard.Guard
	Proxy    *proxy.Proxy
	// self is the session under which what belongs to no client is recorded.
	self *session.Session
	// judging has a lock for each queue, which is held while one of its packets is judged.
	judging []*sync.Mutex
	// The counters of lost lookups run until closing is closed.
	counters sync.WaitGroup
	closing  chan struct{}
}

// NewDataPath fills in the proxy's resolver. Close must follow.
func NewDataPath(c proxy.Config) *DataPath {
	resolver := dnsguard.New(c.Supervisor, c.Sessions)
	c.Resolve = resolver.Resolve
	return &DataPath{Resolver: resolver, Proxy: proxy.New(c), self: c.Supervisor, closing: make(chan struct{})}
}

// ServeQueue has a queue's packets handled. A fault drops that one packet.
func (d *DataPath) ServeQueue(queue *firewall.Queue, handle func(packet.Packet, func(packet.Fate))) {
	queue.Serve(d.guarded(handle), func(packets int) { d.Overflow(audit.Flow, packets) })
}

func (d *DataPath) guarded(handle func(packet.Packet, func(packet.Fate))) func(packet.Packet, func(packet.Fate)) {
	judging := new(sync.Mutex)
	d.judging = append(d.judging, judging)
	return func(p packet.Packet, answer func(packet.Fate)) {
		judging.Lock()
		defer judging.Unlock()
		defer d.self.Recover(new(judge.FlowOf(p)), func() { answer(packet.Drop) })
		handle(p, answer)
	}
}

// Overflow records packets that the kernel dropped before they were judged.
func (d *DataPath) Overflow(kind audit.Kind, packets int) {
	if packets > 0 {
		e := session.Refusal(kind, rules.Flow{}, reason.Overflow)
		e.Count = packets
		d.self.Record(e)
	}
}

// ServeLookups hands a socket to the resolver, and records the lookups that the kernel drops there.
func (d *DataPath) ServeLookups(conn *net.UDPConn) error {
	_ = conn.SetReadBuffer(lookupBuffer) // a smaller one only drops sooner
	d.counters.Go(func() {
		drops, ticks := socket.Drops{Of: conn}, time.Tick(time.Second)
		for last := false; !last; {
			select {
			case <-ticks:
			case <-d.closing:
				last = true
			}
			d.Overflow(audit.DNS, drops.New())
		}
	})
	return d.Resolver.ServeUDP(conn)
}

// Listeners holds where the rules deliver packets. Explicit may be left out.
type Listeners struct{ ResolverUDP, ResolverTCP, Relay, Explicit netip.AddrPort }

// Listen opens transparent listeners in a namespace.
func (d *DataPath) Listen(namespace socket.Namespace, at Listeners) error {
	for address, serve := range map[netip.AddrPort]func(*net.TCPListener){
		at.ResolverTCP: d.Resolver.ServeTCP, at.Relay: d.Proxy.ServeTransparent, at.Explicit: d.Proxy.ServeExplicit,
	} {
		if !address.IsValid() {
			continue
		}
		listener, err := namespace.ListenTCP(address, true)
		if err != nil {
			return err
		}
		serve(listener)
	}
	conn, err := namespace.ListenUDP(at.ResolverUDP, true)
	if err != nil {
		return err
	}
	return d.ServeLookups(conn)
}

// Probe does not return while a packet's handler is stuck, whatever on, or a lock of the proxy or the resolver is.
func (d *DataPath) Probe() {
	d.Proxy.Probe(packet.Packet{})
	d.Resolver.Probe(d.self)
	for _, judging := range d.judging {
		judging.Lock()
		judging.Unlock() //nolint:staticcheck // getting it is the check
	}
}

// Close stops the data path, whose queues must be closed already. Until ctx ends, it first takes
// up what has arrived. drain then sees to the flows that are left, and end ends their sessions.
func (d *DataPath) Close(ctx context.Context, drain, end func()) {
	d.Proxy.StopAccepting(ctx)
	drain()
	close(d.closing)
	d.counters.Wait()
	d.Resolver.Close(ctx)
	end()
	d.Proxy.Close()
}
