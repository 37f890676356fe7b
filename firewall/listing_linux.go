package firewall

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

func tableNames() []string { return []string{"mangle", "filter", "nat"} }

// listed is a rule of any owner, as the kernel has it.
type listed struct {
	chain string
	// text changes when the rule does. It is "-j CHAIN" for a plain jump.
	text    string
	packets int
}

// listing holds the rules of each table.
type listing struct {
	rules map[string][]listed
	// native names the tables that hold a rule which iptables cannot print.
	native []string
}

func (g Segment) list(ctx context.Context) (listing, error) {
	l := listing{rules: map[string][]listed{}}
	path, err := Ruleset{IPv6: g.Address.Is6()}.program("-save")
	if err != nil {
		return l, err
	}
	saved, err := exec.CommandContext(ctx, path, "--counters").Output()
	failed, _ := errors.AsType[*exec.ExitError](err)
	gaveUp := failed != nil && strings.Contains(string(failed.Stderr), "nftables rule")
	if err != nil && !gaveUp {
		return l, fmt.Errorf("%s: %w: a gateway needs root or CAP_NET_ADMIN", path, err)
	}
	var table string
	for line := range strings.Lines(string(saved)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "*"); ok {
			table = name
		}
		if words := strings.Fields(line); len(words) > 2 && words[1] == "-A" { // [packets:bytes] -A CHAIN ...
			count, _, _ := strings.Cut(words[0][1:], ":")
			packets, _ := strconv.Atoi(count)
			l.rules[table] = append(l.rules[table], listed{words[2], strings.Join(words[3:], " "), packets})
		}
	}
	for _, table := range tableNames() {
		if gaveUp || strings.Contains(string(saved), "`"+table+"' is incompatible") {
			l.native = append(l.native, table)
			l.rules[table], err = g.listNative(table)
			if err != nil {
				return l, fmt.Errorf("cannot read the table %s: %w", table, err)
			}
		}
	}
	return l, nil
}

func (g Segment) nativeFamily() nftables.TableFamily {
	if g.Address.Is6() {
		return nftables.TableFamilyIPv6
	}
	return nftables.TableFamilyIPv4
}

// listNative reads postern's chains, and those that jump to them, from nftables itself.
func (g Segment) listNative(table string) (rules []listed, err error) {
	kernel := new(nftables.Conn)
	chains, err := kernel.ListChainsOfTableFamily(g.nativeFamily())
	for _, chain := range chains {
		if chain.Table.Name != table || chain.Hooknum == nil && !strings.HasPrefix(chain.Name, chainPrefix) {
			continue
		}
		found, err := kernel.GetRules(chain.Table, chain)
		if err != nil {
			return nil, err
		}
		for _, rule := range found {
			r := listed{chain: chain.Name, text: fmt.Sprint("handle ", rule.Handle)}
			for _, e := range rule.Exprs {
				if counter, ok := e.(*expr.Counter); ok {
					r.packets = int(counter.Packets)
				}
				if verdict, ok := e.(*expr.Verdict); ok && verdict.Kind == expr.VerdictJump && len(rule.Exprs) <= 2 {
					r.text = "-j " + verdict.Chain
				}
			}
			rules = append(rules, r)
		}
	}
	return rules, err
}

// ours lists the rules in postern's chains of a table.
func (l listing) ours(table string) (texts []string) {
	for _, r := range l.rules[table] {
		if strings.HasPrefix(r.chain, chainPrefix) {
			texts = append(texts, r.chain+" "+r.text)
		}
	}
	return texts
}

// copies counts a jump.
func (l listing) copies(j jump) (n int) {
	for _, r := range l.rules[j.table] {
		if r.chain == j.from && r.text == "-j "+j.to {
			n++
		}
	}
	return n
}

// top is the first rule of a chain.
func (l listing) top(table, chain string) listed {
	if i := slices.IndexFunc(l.rules[table], func(r listed) bool { return r.chain == chain }); i >= 0 {
		return l.rules[table][i]
	}
	return listed{}
}
