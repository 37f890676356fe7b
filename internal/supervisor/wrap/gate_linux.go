package wrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/judge"
	"postern/internal/net/address"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/proxy"
)

// gate is the resolver, the proxy and the packet judge of one wrapped command.
type gate struct {
	session *session.Session
	*supervisor.DataPath
	queue *firewall.Queue
}

// openGate also waits until the sandbox is whole. It returns a gate that must be closed, even with an error.
func openGate(s *session.Session, box *sandbox.Sandbox, links []firewall.Gate) (*gate, error) {
	g, err := serveIn(box.Gate, s, links)
	return g, cmp.Or(box.Ready(), err)
}

func serveIn(namespace socket.Namespace, s *session.Session, links []firewall.Gate) (g *gate, err error) {
	sessions := func(client netip.Addr) *session.Session {
		if slices.ContainsFunc(links, func(link firewall.Gate) bool { return link.Client == client }) {
			return s
		}
		return nil
	}
	g = &gate{session: s, DataPath: supervisor.NewDataPath(proxy.Config{Supervisor: s, Sessions: sessions, Gate: namespace})}
	for _, link := range links {
		// Port 53 of every address is the resolver's.
		resolver := netip.AddrPortFrom(netip.PrefixFrom(link.Address, 0).Masked().Addr(), 53)
		at := supervisor.Listeners{
			ResolverUDP: resolver, ResolverTCP: resolver,
			Relay: netip.AddrPortFrom(link.Address, link.RelayPort), Explicit: netip.AddrPortFrom(link.Address, link.ProxyPort),
		}
		if err := g.Listen(namespace, at); err != nil {
			return g, fmt.Errorf("cannot open the gate: %w", err)
		}
	}
	if g.queue, err = firewall.OpenQueue(namespace); err != nil {
		return g, err
	}
	g.ServeQueue(g.queue, func(p packet.Packet, answer func(packet.Fate)) {
		g.Proxy.HandlePacket(s, p, sessions(p.Source.Addr()) == nil, answer)
	})
	return g, nil
}

// join makes a port of one namespace's loopback appear on another's.
func (g *gate) join(port, target uint16, from, to socket.Namespace, way judge.Way, flagged bool) error {
	for _, a := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		listener, err := from.ListenTCP(netip.AddrPortFrom(a, port), false)
		switch {
		case err == nil:
			g.Proxy.ServeLoopback(listener, to, target, g.session, way, flagged)
		case a.Is4() || !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EADDRNOTAVAIL):
			return fmt.Errorf("%s: %w: choose another port", g.session.Judge(judge.Question{Way: way, Flagged: flagged, Port: port}).Rule, err)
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
	g.Close(ctx, func() { delivered = g.session.Killed() != nil || g.session.Drain(ctx) }, g.session.End)
	return delivered
}

// gateLinks leaves IPv6 out where it cannot be filtered.
func gateLinks(notify func(string)) (links []firewall.Gate, rulesets []firewall.Ruleset, err error) {
	for _, link := range sandbox.Gates() {
		ruleset := link.Ruleset()
		switch err := ruleset.Installed(); {
		case ruleset.IPv6 && !netns.HasIPv6():
		case ruleset.IPv6 && err != nil:
			notify("IPv6 is off for the command: " + err.Error())
		case err != nil:
			return nil, nil, err
		default:
			links, rulesets = append(links, link), append(rulesets, ruleset)
		}
	}
	return links, rulesets, nil
}

func programIn(box *sandbox.Sandbox) func(judge.Socket, time.Duration) string {
	return func(from judge.Socket, patience time.Duration) string {
		return box.Program(from.Protocol.String(), from.Port, patience)
	}
}

func gateAddresses() *address.Own {
	own := new(address.Own)
	for _, link := range sandbox.Gates() {
		own.Extra = append(own.Extra, link.Address, link.Client)
	}
	return own
}
