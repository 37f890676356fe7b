package convert

import (
	"cmp"
	"math"
	"slices"

	"postern/internal/lang/outline"
)

const dnsPort = 53

// portSet holds ranges in order and apart. The empty set is nil.
type portSet []outline.PortRange

func everyPort() portSet { return portSet{{High: math.MaxUint16}} }

// only takes ports in order.
func only(ports ...uint16) (s portSet) {
	for _, port := range ports {
		s = append(s, outline.PortRange{Low: port, High: port})
	}
	return s
}

// merged makes a set of ranges in any order.
func (s portSet) merged() (set portSet) {
	for _, r := range slices.SortedFunc(slices.Values(s), func(a, b outline.PortRange) int { return cmp.Compare(a.Low, b.Low) }) {
		if last := len(set) - 1; last >= 0 && int(r.Low) <= int(set[last].High)+1 {
			set[last].High = max(set[last].High, r.High)
		} else {
			set = append(set, r)
		}
	}
	return set
}

func (s portSet) intersect(other portSet) (set portSet) {
	for len(s) > 0 && len(other) > 0 {
		if low, high := max(s[0].Low, other[0].Low), min(s[0].High, other[0].High); low <= high {
			set = append(set, outline.PortRange{Low: low, High: high})
		}
		if s[0].High < other[0].High {
			s = s[1:]
		} else {
			other = other[1:]
		}
	}
	return set
}

func (s portSet) without(other portSet) portSet {
	var rest portSet
	next := 0
	for _, r := range other {
		if int(r.Low) > next {
			rest = append(rest, outline.PortRange{Low: uint16(next), High: r.Low - 1})
		}
		next = int(r.High) + 1
	}
	if next <= math.MaxUint16 {
		rest = append(rest, outline.PortRange{Low: uint16(next), High: math.MaxUint16})
	}
	return s.intersect(rest)
}

// services is ports by protocol. ICMP has every port or none.
type services struct{ tcp, udp, icmp portSet }

func servicesOf(r outline.Rule) (s services) {
	if r.TCP {
		s.tcp = portSet(r.Ports).merged()
	}
	if r.UDP {
		s.udp = portSet(r.Ports).merged()
	}
	if r.ICMP {
		s.icmp = everyPort()
	}
	return s
}

func (s services) empty() bool { return s.tcp == nil && s.udp == nil && s.icmp == nil }

func (s services) intersect(o services) services {
	return services{s.tcp.intersect(o.tcp), s.udp.intersect(o.udp), s.icmp.intersect(o.icmp)}
}

func (s services) without(o services) services {
	return services{s.tcp.without(o.tcp), s.udp.without(o.udp), s.icmp.without(o.icmp)}
}
