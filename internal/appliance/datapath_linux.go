package appliance

import (
	"net"
	"net/netip"

	"postern/dnsguard"
	"postern/internal/audit"
	"postern/internal/session"
	"postern/internal/socket"
	"postern/proxy"
)

// dataPath is the resolver and the proxy, which run and serve use alike.
type dataPath struct {
	guard *dnsguard.Guard
	proxy *proxy.Proxy
}

func newDataPath(sessions func(netip.Addr) *session.Session, gate socket.Namespace) *dataPath {
	guard := dnsguard.New(sessions)
	return &dataPath{guard, proxy.New(proxy.Config{Sessions: sessions, Resolve: guard.Resolve, Gate: gate})}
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
	return d.guard.ServeUDP(conn)
}

// overflow records packets that the kernel dropped before they were judged.
func overflow(s *session.Session) func(packets int) {
	return func(packets int) {
		s.Record(session.Event{Kind: audit.Flow, Count: packets}.Refused(session.ReasonOverflow))
	}
}
