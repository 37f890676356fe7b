package supervisor

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"postern/dnsguard"
	"postern/internal/audit"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/proxy"
)

// lookupBuffer holds a burst of a few thousand lookups.
const lookupBuffer = 1 << 20

// dataPath is the resolver and the proxy, which run and serve use alike.
type dataPath struct {
	guard *dnsguard.Guard
	proxy *proxy.Proxy

	// self is the session under which lost lookups are recorded, by the counters, until closing is closed.
	self     *session.Session
	counters sync.WaitGroup
	closing  chan struct{}
}

func newDataPath(self *session.Session, sessions func(netip.Addr) *session.Session, gate socket.Namespace) *dataPath {
	guard := dnsguard.New(sessions)
	return &dataPath{guard: guard, proxy: proxy.New(proxy.Config{Sessions: sessions, Resolve: guard.Resolve, Gate: gate}), self: self, closing: make(chan struct{})}
}

// newRoom goes by the soft limit, which the runtime has raised to the hard one.
func newRoom() *session.Room {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return nil
	}
	return session.NewRoom(limit.Cur)
}

// serveLookups hands a socket to the resolver, and records the lookups that the kernel drops there.
func (d *dataPath) serveLookups(conn *net.UDPConn) error {
	_ = conn.SetReadBuffer(lookupBuffer) // a smaller one only drops sooner
	d.counters.Go(func() {
		drops, ticks := socket.Drops{Of: conn}, time.Tick(time.Second)
		for last := false; !last; {
			select {
			case <-ticks:
			case <-d.closing:
				last = true
			}
			if n := drops.New(); n > 0 {
				d.self.Record(session.Event{Kind: audit.DNS, Count: n}.Refused(session.ReasonOverflow))
			}
		}
	})
	return d.guard.ServeUDP(conn)
}

func (d *dataPath) closeResolver(ctx context.Context) {
	close(d.closing)
	d.counters.Wait()
	d.guard.Close(ctx)
}

// listeners holds where the rules deliver packets. explicit may be left out.
type listeners struct{ resolverUDP, resolverTCP, relay, explicit netip.AddrPort }

func (d *dataPath) listen(namespace socket.Namespace, at listeners) error {
	for address, serve := range map[netip.AddrPort]func(*net.TCPListener){
		at.resolverTCP: d.guard.ServeTCP, at.relay: d.proxy.ServeTransparent, at.explicit: d.proxy.ServeExplicit,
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
	conn, err := namespace.ListenUDP(at.resolverUDP, true)
	if err != nil {
		return err
	}
	return d.serveLookups(conn)
}

// overflow records packets that the kernel dropped before they were judged.
func overflow(s *session.Session) func(packets int) {
	return func(packets int) {
		s.Record(session.Event{Kind: audit.Flow, Count: packets}.Refused(session.ReasonOverflow))
	}
}
