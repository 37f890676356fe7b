package convert

import (
	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
)

const dnsPort = 53

// services is ports by protocol. ICMP has every port or none.
type services struct{ tcp, udp, icmp portset.Set }

func servicesOf(r outline.Rule) (s services) {
	if r.TCP {
		s.tcp = portset.Merged(r.Ports)
	}
	if r.UDP {
		s.udp = portset.Merged(r.Ports)
	}
	if r.ICMP {
		s.icmp = portset.All()
	}
	return s
}

func (s services) empty() bool { return s.tcp == nil && s.udp == nil && s.icmp == nil }

func (s services) intersect(o services) services {
	return services{s.tcp.Intersect(o.tcp), s.udp.Intersect(o.udp), s.icmp.Intersect(o.icmp)}
}

func (s services) without(o services) services {
	return services{s.tcp.Without(o.tcp), s.udp.Without(o.udp), s.icmp.Without(o.icmp)}
}
