package convert

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"postern/internal/lang/portset"
	"postern/rules"
)

// host is an entry of another tool's list: a domain glob or a CIDR, and a port unless that is zero.
type host struct {
	glob string
	cidr netip.Prefix
	port uint16
}

func parseHost(text string) (h host, err error) {
	if rest, port, notSplit := net.SplitHostPort(text); notSplit == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return h, fmt.Errorf("%.100q does not end in a port: write a name alone, or one such as example.com:443", text)
		}
		text, h.port = rest, uint16(number)
	}
	if cidr, notCIDR := netip.ParsePrefix(text); notCIDR == nil {
		h.cidr = cidr
		return h, nil
	}
	if text == "*" {
		h.glob = text
		return h, nil
	}
	rest, below := strings.CutPrefix(text, "*.")
	name, a, err := rules.ParseHost(rest)
	switch {
	case a.IsValid():
		h.cidr = netip.PrefixFrom(a, a.BitLen())
	case below:
		h.glob = "*." + name.String()
	default:
		h.glob = name.String()
	}
	return h, err
}

// hostList holds entries by their port.
type hostList map[uint16][]host

func (l hostList) add(h host) { l[h.port] = append(l[h.port], h) }

// hosts writes a rule for the names on each port, and one for the addresses. Those with no port get usual, or else the rule's default.
func (i *importer) hosts(verdict, label string, list hostList, usual portset.Set) {
	for _, port := range slices.Sorted(maps.Keys(list)) {
		var names, cidrs []string
		for _, h := range list[port] {
			switch {
			case h.cidr.IsSingleIP():
				cidrs = append(cidrs, h.cidr.Addr().String())
			case h.cidr.IsValid():
				cidrs = append(cidrs, h.cidr.String())
			default:
				names = append(names, h.glob)
			}
		}
		label, ports := label, usual
		if port != 0 {
			label, ports = fmt.Sprint(label, "-", port), portset.Of(port)
		}
		i.destinations(verdict, label, "domains", names, func() { i.out.Ports(ports) })
		if ports == nil && verdict == "allow" { // which would otherwise be every port
			ports = portset.Of(80, 443)
		}
		i.destinations(verdict, label+"-addresses", "cidrs", cidrs, func() { i.out.Ports(ports) })
	}
}

// destinations writes a rule, unless it has none.
func (i *importer) destinations(verdict, label, attribute string, entries []string, rest func()) {
	if len(entries) > 0 {
		i.rule(verdict, label, func() {
			i.out.Strings(attribute, slices.Compact(slices.Sorted(slices.Values(entries))))
			rest()
		})
	}
}
