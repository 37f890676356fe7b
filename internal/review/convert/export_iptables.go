package convert

import (
	"bytes"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"go4.org/netipx"

	"postern/internal/lang/portset"
	"postern/internal/plain"
)

// chain is not one of those that postern itself loads.
const chain = "EGRESS-POLICY"

// iptables writes a filter table for one address family.
func (e *exporter) iptables(grants []grant) ([]byte, error) {
	if !regexp.MustCompile(`^(\w[\w.-]{0,14})?$`).MatchString(e.Interface) {
		return nil, fmt.Errorf("--interface %q is not the name of an interface: write one such as eth1", e.Interface)
	}
	ipv6, icmp := e.Format == "ip6tables", "icmp"
	if ipv6 {
		icmp = "ipv6-icmp"
		e.note("this filters IPv6 alone: load the export --to iptables as well")
	} else {
		e.note("this filters IPv4 alone, and leaves IPv6 open: load the export --to ip6tables as well")
	}
	e.note("%s-restore replaces the whole filter table, unless it is given --noflush", e.Format)
	var text bytes.Buffer
	add := func(chain, rule string) { fmt.Fprintf(&text, "-A %s %s\n", chain, rule) }
	fmt.Fprintf(&text, "# Exported by postern. Load it with %s-restore.\n*filter\n:%s - [0:0]\n", e.Format, chain)
	if e.Interface == "" {
		e.note("this filters what the machine itself sends, but not over its loopback: --interface makes rules for a gateway")
		if ipv6 { // neighbour discovery, which ARP does for IPv4 beneath the filter
			for _, kind := range []string{"router-solicitation", "neighbour-solicitation", "neighbour-advertisement"} {
				add("OUTPUT", "-p ipv6-icmp --icmpv6-type "+kind+" -m hl --hl-eq 255 -j ACCEPT")
			}
		}
		add("OUTPUT", "! -o lo -j "+chain)
	} else {
		add("FORWARD", "-i "+e.Interface+" -j "+chain)
		add("FORWARD", "-o "+e.Interface+" -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT")
		add("FORWARD", "-o "+e.Interface+" -j DROP")
	}
	// Only replies pass unjudged, so a flow that was open before the rules came is judged too.
	add(chain, "-m conntrack --ctstate ESTABLISHED --ctdir REPLY -j ACCEPT")
	add(chain, "-p "+icmp+" -m conntrack --ctstate RELATED -j ACCEPT")
	lines := 0
	for _, g := range grants {
		sources, destinations := matches("-s", g.sources, ipv6), matches("-d", g.destinations, ipv6)
		ports := slices.Concat(portMatches("tcp", g.tcp), portMatches("udp", g.udp))
		if g.icmp != nil {
			ports = append(ports, "-p "+icmp)
		}
		lines += len(sources) * len(destinations) * len(ports)
		if lines > maxValues {
			return nil, errTooIntricate
		}
		if destinations != nil && sources != nil {
			fmt.Fprintf(&text, "# allow %s\n", plain.Text(g.rule.Name))
		}
		for _, source := range sources {
			for _, destination := range destinations {
				for _, port := range ports {
					add(chain, source+destination+port+" -j ACCEPT")
				}
			}
		}
	}
	add(chain, "-p tcp -j REJECT --reject-with tcp-reset")
	add(chain, "-j REJECT")
	text.WriteString("COMMIT\n")
	return text.Bytes(), nil
}

func matches(flag string, set *netipx.IPSet, ipv6 bool) (list []string) {
	for _, prefix := range slices.DeleteFunc(set.Prefixes(), func(p netip.Prefix) bool { return p.Addr().Is6() != ipv6 }) {
		if prefix.Bits() == 0 {
			return []string{""}
		}
		list = append(list, fmt.Sprintf("%s %s ", flag, prefix))
	}
	return list
}

func portMatches(protocol string, set portset.Set) (list []string) {
	for _, r := range set {
		if r.Low == r.High {
			list = append(list, fmt.Sprintf("-p %s --dport %d", protocol, r.Low))
		} else {
			list = append(list, fmt.Sprintf("-p %s --dport %d:%d", protocol, r.Low, r.High))
		}
	}
	return list
}
