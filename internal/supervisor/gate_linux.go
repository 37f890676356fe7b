package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/session"
	"postern/rules"
)

// gate is the resolver, the proxy and the packet judge of one wrapped command.
type gate struct {
	session *session.Session
	*dataPath
	queue *firewall.Queue
}

// openGate returns a gate that must be closed, even with an error.
func openGate(s *session.Session, namespace socket.Namespace, links []firewall.Gate) (*gate, error) {
	sessions := func(client netip.Addr) *session.Session {
		if slices.ContainsFunc(links, func(link firewall.Gate) bool { return link.Client == client }) {
			return s
		}
		return nil
	}
	g := &gate{session: s, dataPath: newDataPath(s, sessions, namespace)}
	for _, link := range links {
		// Port 53 of every address is the resolver's.
		resolver := netip.AddrPortFrom(netip.PrefixFrom(link.Address, 0).Masked().Addr(), 53)
		at := listeners{resolver, resolver, netip.AddrPortFrom(link.Address, link.RelayPort), netip.AddrPortFrom(link.Address, link.ProxyPort)}
		if err := g.listen(namespace, at); err != nil {
			return g, fmt.Errorf("cannot open the gate: %w", err)
		}
	}
	var err error
	if g.queue, err = firewall.OpenQueue(namespace); err != nil {
		return g, err
	}
	g.queue.Serve(func(p packet.Packet, answer func(packet.Fate)) { g.proxy.HandlePacket(s, p, answer) }, overflow(s))
	return g, nil
}

// granted gives the decisions that a flag's ports are recorded under.
func granted(flag string, reason rules.Reason, ports []uint16) map[uint16]rules.Decision {
	grants := map[uint16]rules.Decision{}
	for _, port := range ports {
		grants[port] = rules.Decision{Verdict: rules.Allow, Rule: fmt.Sprint(flag, " ", port), Reason: reason}
	}
	return grants
}

// join makes ports of one namespace's loopback appear on another's.
func (g *gate) join(grants map[uint16]rules.Decision, from, to socket.Namespace) error {
	for port, grant := range grants {
		for _, a := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			listener, err := from.ListenTCP(netip.AddrPortFrom(a, port), false)
			switch {
			case err == nil:
				g.proxy.ServeLoopback(listener, to, g.session, grant)
			case a.Is4() || !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EADDRNOTAVAIL):
				return fmt.Errorf("%s: %w: choose another port", grant.Rule, err)
			}
		}
	}
	return nil
}

// close stops the gate. Until ctx ends, it first judges and passes on all that
// the command sent: a packet counts even if its sender did not wait for it.
func (g *gate) close(ctx context.Context) (delivered bool) {
	if g.queue != nil {
		g.queue.Close(ctx)
	}
	g.proxy.StopAccepting(ctx)
	delivered = g.session.Killed() != nil || g.session.Drain(ctx)
	g.closeResolver(ctx)
	g.session.End()
	g.proxy.Close()
	return delivered
}
