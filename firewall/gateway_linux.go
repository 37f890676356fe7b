package firewall

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// Gateway keeps a Segment's rules in place among other owners'. It works on the
// process's own network namespace. Install and Repair are for one goroutine.
type Gateway struct {
	Segment
	// installed is how the kernel listed the rules right after they were loaded.
	installed listing
}

// listing is what iptables-save says of postern's rules.
type listing struct {
	chains []string
	// jumps counts the copies of each jump, and first says which stand at the top.
	jumps map[jump]int
	first map[jump]bool
	// flooded is how many packets the flood limit has dropped.
	flooded int
}

func (g *Gateway) list(ctx context.Context) (listing, error) {
	l := listing{jumps: map[jump]int{}, first: map[jump]bool{}}
	path, err := Ruleset{IPv6: g.Address.Is6()}.program("-save")
	if err != nil {
		return l, err
	}
	saved, err := exec.CommandContext(ctx, path, "--counters").Output()
	if err != nil {
		return l, fmt.Errorf("%s: %w: a gateway needs root or CAP_NET_ADMIN", path, err)
	}
	var table, previous string
	for line := range strings.Lines(string(saved)) {
		words := strings.Fields(line) // [packets:bytes] -A CHAIN ...
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "*"); ok {
			table, previous = name, ""
		}
		if len(words) < 5 || words[1] != "-A" {
			continue
		}
		if j := (jump{table, words[2], words[4]}); len(words) == 5 && slices.Contains(jumps(), j) {
			l.jumps[j]++
			l.first[j] = l.first[j] || previous != j.from
		} else if strings.HasPrefix(words[2], chainPrefix) {
			l.chains = append(l.chains, table+" "+strings.Join(words[2:], " "))
			if packets, _, _ := strings.Cut(words[0][1:], ":"); words[2] == judgeChain && slices.Contains(words, "hashlimit") {
				l.flooded, _ = strconv.Atoi(packets)
			}
		}
		previous = words[2]
	}
	// Tables come in the order in which they were made.
	slices.SortStableFunc(l.chains, func(a, b string) int { return int(a[0]) - int(b[0]) })
	return l, nil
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
	ruleset := g.Ruleset()
	var text, table string
	for line := range strings.Lines(ruleset.Text) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "*"); ok {
			table = name
		}
		for _, j := range jumps() {
			if line == "COMMIT\n" && j.table == table {
				text += strings.Repeat("-D "+j.from+" -j "+j.to+"\n", before.jumps[j]) + "-I " + j.from + " 1 -j " + j.to + "\n"
			}
		}
		text += line
	}
	ruleset.Text = text
	if err := ruleset.Load(ctx); err != nil {
		return err
	}
	g.installed, err = g.list(ctx)
	return err
}

// Repair installs the rules again if they have been changed, or pushed off the
// top. tampered says that more was wrong than their place. flooded is how many
// packets the flood limit has dropped since the last call.
func (g *Gateway) Repair(ctx context.Context) (tampered bool, flooded int, err error) {
	now, err := g.list(ctx)
	if err != nil {
		return false, 0, err
	}
	flooded, g.installed.flooded = max(0, now.flooded-g.installed.flooded), now.flooded
	tampered = !slices.Equal(now.chains, g.installed.chains) || len(now.jumps) != len(jumps())
	if tampered || slices.ContainsFunc(jumps(), func(j jump) bool { return !now.first[j] }) {
		err = g.Install(ctx)
	}
	return tampered, flooded, errors.Join(err, g.Route())
}

// Remove takes away all that Install and Route have put in place, and nothing else.
func (g *Gateway) Remove() error {
	tables, err := Ruleset{IPv6: g.Address.Is6()}.tables()
	if err != nil {
		return err
	}
	for _, table := range []string{"nat", "filter", "mangle"} {
		chains, err := tables.ListChains(table)
		if err != nil {
			return err
		}
		chains = slices.DeleteFunc(chains, func(chain string) bool { return !strings.HasPrefix(chain, chainPrefix+"-") })
		for _, j := range jumps() {
			if j.table == table && slices.Contains(chains, j.to) {
				err = errors.Join(err, tables.DeleteIfExists(table, j.from, "-j", j.to))
			}
		}
		for _, step := range []func(table, chain string) error{tables.ClearChain, tables.DeleteChain} {
			for _, chain := range chains {
				err = errors.Join(err, step(table, chain))
			}
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(g.destroySets(), g.unroute())
}
