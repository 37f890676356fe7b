package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"

	"postern/firewall"
	"postern/internal/net/packet"
)

const (
	// A way counts as blocked once lossesInARow have been missing for lossPatience, and until lossMemory after the last.
	lossesInARow = 3
	lossPatience = 1500 * time.Millisecond
	lossMemory   = time.Minute
)

// gauge compares what is admitted to one way with what comes out of it.
type gauge struct {
	// missing counts the packets since the last arrival. since is when they became too many, and last is the latest.
	missing     atomic.Int64
	since, last atomic.Int64
}

func (g *gauge) sent() {
	now := time.Now().UnixNano()
	g.last.Store(now)
	if g.missing.Add(1) <= lossesInARow {
		g.since.Store(now)
	}
}

func (g *gauge) arrived() { g.missing.Store(0) }

func (g *gauge) blocked() bool {
	return g.missing.Load() >= lossesInARow && time.Since(time.Unix(0, g.since.Load())) > lossPatience && time.Since(time.Unix(0, g.last.Load())) < lossMemory
}

// arrivals measures one address family. Other owners' rules can drop what postern's have admitted, and say nothing.
type arrivals struct {
	lookups, relayed, forwarded gauge
	// released holds the latest SYNs that were let through to the proxy, and target the latest forwarded flow's address.
	released [256]atomic.Uint64
	target   atomic.Pointer[netip.Addr]
}

func (g *segment) arrivalsAt(a netip.Addr) *arrivals {
	if a.Is6() {
		return &g.arrivals[1]
	}
	return &g.arrivals[0]
}

// expect notes a verdict before it is given.
func (g *segment) expect(p packet.Packet, fate packet.Fate) {
	a, to := g.arrivalsAt(p.Source.Addr()), p.Destination.Addr()
	switch {
	case p.Kind != packet.Opening:
	case fate == packet.Deliver && p.Protocol == packet.UDP:
		a.lookups.sent()
	case fate == packet.Relay: // a scan never finishes its handshake, but only a client that got no answer repeats its SYN
		if syn := uint64(p.Sequence)<<16 | uint64(p.Source.Port()); a.released[uint8(syn)].Swap(syn) == syn {
			a.relayed.sent()
		}
	case fate == packet.Forward && !g.own.Contains(to):
		a.target.Store(&to)
		a.forwarded.sent()
	}
}

// connected finds the flow of a connection that has reached the proxy.
func (g *segment) connected(ends packet.Packet) packet.Packet {
	g.arrivalsAt(ends.Source.Addr()).relayed.arrived()
	for _, family := range g.families {
		if ends.Destination == netip.AddrPortFrom(family.Address, family.RelayPort) {
			ends.Source, ends.Destination = g.table.Original(ends.Source, ends.Destination)
		}
	}
	return ends
}

// losses says which ways are blocked, and by what.
func (g *segment) losses(ctx context.Context, family *firewall.Gateway) error {
	a := g.arrivalsAt(family.Address)
	if a.forwarded.blocked() {
		if _, err := netlink.RouteGet(a.target.Load().AsSlice()); err != nil { // the client has been told that there is no way there
			a.forwarded.arrived()
		}
	}
	var lost []string
	for i, way := range []*gauge{&a.lookups, &a.relayed, &a.forwarded} {
		if way.blocked() {
			lost = append(lost, []string{"lookups do not reach the resolver", "connections do not reach the proxy", "flows are not forwarded"}[i])
		}
	}
	if lost == nil {
		return nil
	}
	var causes []string
	findings, err := family.Survey(ctx)
	for _, f := range findings {
		if f.Fix != "" {
			causes = append(causes, f.What+": "+f.Fix)
		}
	}
	if causes == nil {
		causes = []string{"another owner's firewall or routing rule takes them: look for it in nft list ruleset and ip rule, and exempt " + strings.Join(g.config.Interfaces, " and ")}
	}
	return errors.Join(fmt.Errorf("in %s, admitted %s: %s", familyName(family), strings.Join(lost, ", and "), strings.Join(causes, "; ")), err)
}

func familyName(family *firewall.Gateway) string {
	if family.Address.Is6() {
		return "IPv6"
	}
	return "IPv4"
}
