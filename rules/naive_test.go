package rules

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

// naiveRule is judged by reading it as the manual does, with no index.
type naiveRule struct {
	verdict, name                     string
	domains, cidrs, except, resolveTo []string
	ports, protocols, sources         []string
}

func (r naiveRule) String() string {
	text := fmt.Sprintf("%s %q {\n", r.verdict, r.name)
	for attribute, list := range map[string][]string{
		"domains": r.domains, "cidrs": r.cidrs, "except": r.except, "resolves_to": r.resolveTo,
		"ports": r.ports, "protocols": r.protocols, "sources": r.sources,
	} {
		if list != nil {
			text += fmt.Sprintf("%s = [\"%s\"]\n", attribute, strings.Join(list, `", "`))
		}
	}
	return text + "}\n"
}

func namesHold(list []string, name string) bool {
	return name != "" && slices.ContainsFunc(list, func(entry string) bool {
		return entry == name || entry[0] == '*' && strings.HasSuffix(name, entry[1:])
	})
}

func cidrsHold(list []string, a netip.Addr) bool {
	return slices.ContainsFunc(list, func(entry string) bool { return netip.MustParsePrefix(entry).Contains(a) })
}

func (r naiveRule) matches(f Flow) bool {
	ports, protocols := r.ports, r.protocols
	if r.verdict == "allow" && protocols == nil && (r.domains != nil || ports != nil) {
		protocols = []string{"tcp"}
	}
	if r.verdict == "allow" && ports == nil && r.domains != nil {
		ports = []string{"80-80", "443-443"}
	}
	portListed := ports == nil || slices.ContainsFunc(ports, func(entry string) bool {
		var low, high uint16
		_, err := fmt.Sscanf(entry, "%d-%d", &low, &high)
		return err == nil && low <= f.Port && f.Port <= high
	})
	switch {
	case r.sources != nil && !cidrsHold(r.sources, f.Source),
		protocols != nil && !slices.Contains(protocols, f.Protocol.String()),
		!portListed && (f.Protocol != ICMP || protocols == nil):
		return false
	case r.cidrs != nil:
		return cidrsHold(r.cidrs, f.Address) && !cidrsHold(r.except, f.Address)
	case !namesHold(r.domains, f.Name.text) || namesHold(r.except, f.Name.text):
		return false
	case r.resolveTo != nil:
		return cidrsHold(r.resolveTo, f.Address)
	}
	return r.verdict != "allow" || !f.Address.IsPrivate()
}

func naiveDecide(all []naiveRule, f Flow) (verdict, name string) {
	for _, verdict := range []string{"kill", "deny", "allow"} {
		for _, r := range all {
			if r.verdict == verdict && r.matches(f) {
				return verdict, r.name
			}
		}
	}
	return "deny", ""
}

func TestIndexAgreesWithANaiveReadingInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words string) string { list := strings.Fields(words); return list[random.IntN(len(list))] }
	some := func(oneIn int, words string) (list []string) {
		if random.IntN(oneIn) == 0 {
			for range 1 + random.IntN(3) {
				list = append(list, pick(words))
			}
		}
		return list
	}
	const patterns = "* *.t a.t *.a.t b.a.t *.b.a.t ab.t *.u"
	const prefixes = "0.0.0.0/0 10.0.0.0/8 10.1.0.0/16 10.1.1.0/24 10.1.1.1/32 192.0.2.0/24 192.0.2.128/25 ::/0 2001:db8::/32 2001:db8::1/128 fd00::/8"
	const addresses = "10.0.0.1 10.1.0.1 10.1.1.1 10.1.1.2 192.0.2.1 192.0.2.200 203.0.113.1 2001:db8::1 2001:db8::2 fd00::1"
	seen := map[string]int{}
	for range 300 {
		var all []naiveRule
		for i := range 1 + random.IntN(8) {
			r := naiveRule{
				verdict: pick("allow allow allow deny kill"), name: fmt.Sprint("r", i),
				ports: some(2, "22-22 80-80 80-443 400-500 443-443"), sources: some(5, prefixes), protocols: some(2, "tcp udp icmp"),
			}
			if r.ports != nil && r.protocols != nil {
				r.protocols = append(r.protocols, pick("tcp udp"))
			}
			if r.domains = some(2, patterns); r.domains == nil {
				r.cidrs, r.except = some(1, prefixes), some(3, prefixes)
			} else if r.except = some(3, patterns); r.verdict == "allow" {
				r.resolveTo = some(3, prefixes)
			}
			all = append(all, r)
		}
		var source strings.Builder
		for _, i := range random.Perm(len(all)) {
			source.WriteString(all[i].String())
		}
		p := mustLoad(t, source.String(), Input{})
		for range 100 {
			f := Flow{
				Name: Name{strings.Trim(pick("- t a.t b.a.t c.b.a.t ab.t x.u"), "-")}, Address: netip.MustParseAddr(pick(addresses)),
				Source: netip.MustParseAddr(pick(addresses)), Protocol: []Protocol{TCP, TCP, UDP, ICMP}[random.IntN(4)],
			}
			if f.Protocol != ICMP {
				f.Port = []uint16{22, 79, 80, 443, 444, 501}[random.IntN(6)]
			}
			verdict, name := naiveDecide(all, f)
			got := p.Decide(f)
			if !slices.Contains([]Reason{ReasonAllowRule, ReasonDenyRule, ReasonKillRule}, got.Reason) {
				got.Rule = ""
			}
			if got.Verdict.String() != verdict || got.Rule != name {
				t.Fatalf("%+v: got %+v, want %s by %q in\n%s", f, got, verdict, name, source.String())
			}
			seen[verdict]++
		}
	}
	if min(seen["allow"], seen["deny"], seen["kill"]) < 1000 {
		t.Errorf("the sample is lopsided: %v", seen)
	}
}
