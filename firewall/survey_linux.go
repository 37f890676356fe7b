package firewall

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"postern/internal/net/host"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
)

// Survey looks at what shares the machine with the segment's rules. It changes nothing.
func (g Segment) Survey(ctx context.Context) (found []host.Finding, err error) {
	now, err := g.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, table := range now.native {
		found = append(found, host.Finding{What: "the table " + table + " has a native rule that iptables cannot print"})
	}
	for name := range filteredBridges(g.Interfaces) {
		found = append(found, host.Finding{What: name + " is a bridge, whose frames br_netfilter can show to iptables"})
	}
	if netns.IsSet("ipv4/conf/all/src_valid_mark=1") {
		found = append(found, host.Finding{What: "src_valid_mark is on, as a VPN sets it"})
	}
	return slices.Concat(found, g.sharedMarks(now), g.earlierRouting(), g.nativeDrops(), g.legacyDrops(ctx)), nil
}

// sharedMarks finds the rules that write postern's bits, and bits that none writes.
func (g Segment) sharedMarks(now listing) []host.Finding {
	var used uint32
	var where string
	writes := regexp.MustCompile(`--(?:set-xmark|tproxy-mark) \w+/(\w+)|--restore-mark --nfmask (\w+)`)
	for _, table := range []string{"raw", "mangle", "nat", "filter"} {
		for _, r := range now.rules[table] {
			if m := writes.FindStringSubmatch(r.text); m != nil && !strings.HasPrefix(r.chain, chainPrefix) {
				mask, _ := strconv.ParseUint(m[1]+m[2], 0, 32)
				used |= uint32(mask)
				if uint32(mask)&g.Marks.Mask() != 0 {
					where = fmt.Sprintf("a rule in %s %s writes postern's bits of the mark, %s", table, r.chain, g.Marks)
				}
			}
		}
	}
	if where == "" {
		return nil
	}
	for free := packet.Marks(0xf0); free != 0; free <<= 4 {
		if uint32(free)&used == 0 {
			return []host.Finding{{What: where, Fix: "serve with --mark-mask " + free.String()}}
		}
	}
	return []host.Finding{{What: where + ", and all the others"}}
}

// earlierRouting finds the routing rules ahead of which there is no room for postern's.
func (g Segment) earlierRouting() (found []host.Finding) {
	rules, _ := netlink.RuleList(g.family()) // without them, Route fails too
	for _, r := range rules {
		if steers(r) && r.Priority <= 1 {
			found = append(found, host.Finding{What: fmt.Sprintf("a routing rule for table %d has priority %d", r.Table, r.Priority), Fix: "add it again with a priority of 2 or more"})
		}
	}
	return found
}

func (r Ruleset) onNftables() bool {
	path, _ := r.program("-restore")
	actual, _ := filepath.EvalSymlinks(path)
	return !strings.Contains(filepath.Base(actual), "legacy")
}

// nativeDrops finds the chains of nftables that drop what they do not list. No rule of postern's can undo that.
func (g Segment) nativeDrops() (found []host.Finding) {
	kernel, ours := new(nftables.Conn), Ruleset{IPv6: g.Address.Is6()}.onNftables()
	chains, _ := kernel.ListChains() // a kernel without nftables has none
	for _, chain := range chains {
		family := map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}[chain.Table.Family]
		switch {
		case chain.Hooknum == nil || *chain.Hooknum > unix.NF_INET_FORWARD, family != "inet" && chain.Table.Family != g.nativeFamily():
			continue
		case ours && family != "inet" && slices.ContainsFunc(jumps(), func(j jump) bool { return j.table == chain.Table.Name && j.from == chain.Name }):
			continue
		}
		rules, _ := kernel.GetRules(chain.Table, chain)
		if (chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop) && !slices.ContainsFunc(rules, dropsAll) {
			continue
		}
		var fixes []string
		name := fmt.Sprint(family, " ", chain.Table.Name, " ", chain.Name)
		for _, link := range g.Interfaces {
			for i, key := range []expr.MetaKey{expr.MetaKeyIIFNAME, expr.MetaKeyOIFNAME} {
				needed := i == 0 || *chain.Hooknum == unix.NF_INET_FORWARD
				if needed && !slices.ContainsFunc(rules, func(r *nftables.Rule) bool { return accepts(r, key, link) }) {
					fixes = append(fixes, fmt.Sprintf("nft insert rule %s %cifname %s accept", name, "io"[i], link))
				}
			}
		}
		if fixes != nil {
			found = append(found, host.Finding{What: "the nftables chain " + name + " drops what it does not list", Fix: "run " + strings.Join(fixes, "; ")})
		}
	}
	return found
}

// steps is a rule without what only watches.
func steps(r *nftables.Rule) []expr.Any {
	return slices.DeleteFunc(slices.Clone(r.Exprs), func(e expr.Any) bool {
		_, counts := e.(*expr.Counter)
		_, logs := e.(*expr.Log)
		return counts || logs
	})
}

func dropsAll(r *nftables.Rule) bool {
	only := steps(r)
	if len(only) != 1 {
		return false
	}
	_, rejects := only[0].(*expr.Reject)
	verdict, _ := only[0].(*expr.Verdict)
	return rejects || verdict != nil && verdict.Kind == expr.VerdictDrop
}

func accepts(r *nftables.Rule, key expr.MetaKey, link string) bool {
	three := steps(r)
	if len(three) != 3 {
		return false
	}
	meta, _ := three[0].(*expr.Meta)
	compare, _ := three[1].(*expr.Cmp)
	verdict, _ := three[2].(*expr.Verdict)
	return meta != nil && meta.Key == key && compare != nil && compare.Op == expr.CmpOpEq && strings.TrimRight(string(compare.Data), "\x00") == link &&
		verdict != nil && verdict.Kind == expr.VerdictAccept
}

// legacyDrops is nativeDrops for the tables of iptables-legacy, where postern's rules are not among them.
func (g Segment) legacyDrops(ctx context.Context) (found []host.Finding) {
	r := Ruleset{IPv6: g.Address.Is6()}
	path, err := r.program("-legacy-save")
	if err != nil || !r.onNftables() {
		return nil
	}
	saved, _ := exec.CommandContext(ctx, path).Output() // it fails if there are none
	for _, c := range [][2]string{{"INPUT", "-i"}, {"FORWARD", "-i"}, {"FORWARD", "-o"}} {
		for _, link := range g.Interfaces {
			rule := fmt.Sprintf("%s %s %s -j ACCEPT", c[0], c[1], link)
			if strings.Contains(string(saved), ":"+c[0]+" DROP") && !strings.Contains(string(saved), rule) {
				program := strings.TrimSuffix(filepath.Base(path), "-save")
				found = append(found, host.Finding{What: "the chain " + c[0] + " of " + program + " drops what it does not list", Fix: "run " + program + " -I " + rule})
			}
		}
	}
	return found
}
