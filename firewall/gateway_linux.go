package firewall

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"postern/internal/net/host"

	"github.com/vishvananda/netlink"
)

// Gateway keeps a Segment's rules in place among other owners'. It works on the
// process's own network namespace. Install and Repair are for one goroutine.
type Gateway struct {
	Segment
	// latest is how the kernel listed the rules when they were last found to be right.
	latest listing
}

// filteredBridges finds the interfaces whose frames br_netfilter can show to the rules.
func filteredBridges(interfaces []string) map[string][6]byte {
	bridges := map[string][6]byte{}
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		return bridges
	}
	for _, name := range interfaces {
		if link, err := netlink.LinkByName(name); err == nil && link.Type() == "bridge" && len(link.Attrs().HardwareAddr) == 6 {
			bridges[name] = [6]byte(link.Attrs().HardwareAddr)
		}
	}
	return bridges
}

// Install puts the rules in place, each table in one step, with their jumps on
// top. Nothing crosses them until KeepAlive is called and the queues are served.
func (g *Gateway) Install(ctx context.Context) error {
	before, err := g.list(ctx)
	if err != nil {
		return err
	}
	if err := g.createSets(); err != nil {
		return err
	}
	g.bridges = filteredBridges(g.Interfaces)
	ruleset := g.Ruleset()
	var text, table string
	for line := range strings.Lines(ruleset.Text) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "*"); ok {
			table = name
		}
		for _, j := range jumps() {
			if line == "COMMIT\n" && j.table == table {
				text += j.removal(before) + "-I " + j.from + " 1 -j " + j.to + "\n"
			}
		}
		text += line
	}
	ruleset.Text = text
	if err := ruleset.Load(ctx); err != nil {
		return err
	}
	g.latest, err = g.list(ctx)
	return err
}

func (j jump) removal(l listing) string {
	return strings.Repeat("-D "+j.from+" -j "+j.to+"\n", l.copies(j))
}

// Repair installs the rules again if they have been changed, or pushed off the
// top. tampered says that more was wrong than their place. flooded is how many
// packets the flood limit has dropped since the last call.
func (g *Gateway) Repair(ctx context.Context) (tampered bool, flooded int, err error) {
	found, err := g.Inspect(ctx, nil)
	return found.Tampered, found.Flooded, err
}

// Inspect is Repair that also looks for what was last staged. Its result's type is internal, and no promise.
func (g *Gateway) Inspect(ctx context.Context, allowed []netip.Prefix) (found host.Inspection, err error) {
	now, err := g.list(ctx)
	if err != nil {
		return found, err
	}
	since := func(chain string) int {
		packets, before := now.top("mangle", chain).packets, g.latest.top("mangle", chain).packets
		if packets < before { // someone has zeroed the counters
			return packets
		}
		return packets - before
	}
	found = host.Inspection{Flooded: since(judgeChain), Forwarded: since(postroutingChain), Emptied: since(admitChain) > 0 || g.lacks(allowed)}
	stale := !slices.Equal(now.native, g.latest.native) || !maps.Equal(g.bridges, filteredBridges(g.Interfaces))
	for _, j := range jumps() {
		sameForm := slices.Contains(now.native, j.table) == slices.Contains(g.latest.native, j.table)
		found.Tampered = found.Tampered || now.copies(j) == 0 || sameForm && !slices.Equal(now.ours(j.table), g.latest.ours(j.table))
		stale = stale || now.top(j.table, j.from).text != "-j "+j.to
	}
	if found.Tampered || stale {
		err = g.Install(ctx)
	} else {
		g.latest = now
	}
	return found, errors.Join(err, g.Route())
}

// Remove takes away all that Install and Route have put in place, and nothing else.
func (g *Gateway) Remove() error {
	now, err := g.list(context.Background())
	if err != nil {
		return err
	}
	s := &script{ipv6: g.Address.Is6()}
	for _, table := range slices.Backward(tableNames()) {
		chains, unlink := ownChains(table), ""
		for _, j := range jumps() {
			if j.table == table {
				unlink += j.removal(now)
			}
		}
		for _, text := range now.ours(table) { // an earlier release may have had others
			if chain, _, _ := strings.Cut(text, " "); !slices.Contains(chains, chain) {
				chains = append(chains, chain)
			}
		}
		s.table(table, chains...)
		s.WriteString(unlink)
		for _, chain := range chains {
			s.line("-X", chain)
		}
		s.line("COMMIT")
	}
	if err := s.ruleset().Load(context.Background()); err != nil {
		return err
	}
	return errors.Join(g.destroySets(), g.unroute())
}
