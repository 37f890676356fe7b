package gateway

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/audit"
	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

// listenAddress reads host:port, where the host is an address, localhost, or nothing for every address.
func listenAddress(flag, text string) (netip.AddrPort, error) {
	written := text
	if port, ok := strings.CutPrefix(text, "localhost:"); ok {
		text = "127.0.0.1:" + port
	} else if strings.HasPrefix(text, ":") {
		text = "[::]" + text
	}
	at, err := netip.ParseAddrPort(text)
	if err != nil || at.Port() == 0 {
		return at, fmt.Errorf("%s %q is not an address and a port: write one such as 127.0.0.1:3128", flag, written)
	}
	return address.CanonicalPort(at), nil
}

func parseCIDRs(flag string, texts []string) (list []netip.Prefix, err error) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if _, a, _ := rules.ParseHost(text); a.IsValid() {
			prefix, err = netip.PrefixFrom(a, a.BitLen()), nil
		}
		if err != nil || prefix != prefix.Masked() {
			return nil, fmt.Errorf("%s %q is not a CIDR: write one such as 10.77.0.0/24", flag, text)
		}
		list = append(list, prefix)
	}
	return list, nil
}

// planListeners works out where to listen and whom to serve, and refuses to serve whoever comes.
func (s *server) planListeners() (err error) {
	if s.served, err = parseCIDRs("--clients", s.config.Clients); err != nil {
		return err
	}
	if s.near.routed, err = parseCIDRs("--routed", s.config.Routed); err != nil {
		return err
	}
	for _, l := range []struct {
		flag, text string
		at         *netip.AddrPort
	}{{"--listen-proxy", s.config.ListenProxy, &s.proxyAt}, {"--listen-dns", s.config.ListenDNS, &s.resolverAt}} {
		if l.text == "" {
			continue
		}
		at, err := listenAddress(l.flag, l.text)
		*l.at = at
		switch {
		case err != nil:
			return err
		case at.Addr().IsLoopback() || s.config.Clients != nil || s.config.Interfaces != nil || listsSources(s.config.Policy):
		case at.Addr().IsPrivate():
			s.served = append(s.served, slices.DeleteFunc(subnetsOf(net.InterfaceAddrs()), func(own netip.Prefix) bool { return own.Addr() != at.Addr() })...)
		default:
			return fmt.Errorf("%s %s could be open to anyone: say whom it is for with --clients CIDR, or listen on a loopback or private address", l.flag, l.text)
		}
	}
	return nil
}

func (s *server) openListeners() error {
	if s.proxyAt.IsValid() {
		listener, err := socket.ListenTCP(network("tcp", s.proxyAt), s.proxyAt)
		if err != nil {
			return fmt.Errorf("--listen-proxy: %w", err)
		}
		s.path.Proxy.ServeExplicit(listener)
	}
	if !s.resolverAt.IsValid() {
		return nil
	}
	listener, err := socket.ListenTCP(network("tcp", s.resolverAt), s.resolverAt)
	if err != nil {
		return fmt.Errorf("--listen-dns: %w", err)
	}
	s.path.Resolver.ServeTCP(listener)
	conn, err := net.ListenUDP(network("udp", s.resolverAt), net.UDPAddrFromAddrPort(s.resolverAt))
	if err != nil {
		return fmt.Errorf("--listen-dns: %w", err)
	}
	return s.path.ServeLookups(conn)
}

// network keeps 0.0.0.0 from meaning IPv6 as well.
func network(protocol string, at netip.AddrPort) string {
	if at.Addr().Is4() {
		return protocol + "4"
	}
	return protocol
}

// listensAt reports whether a packet from the segment is for one of the listeners.
func (s *server) listensAt(protocol packet.Protocol, to netip.AddrPort) bool {
	reaches := func(at netip.AddrPort) bool {
		return at.IsValid() && at.Port() == to.Port() && s.own.Contains(to.Addr()) &&
			(at.Addr() == to.Addr() || at.Addr().IsUnspecified() && (at.Addr().Is6() || to.Addr().Is4()))
	}
	return protocol == packet.TCP && reaches(s.proxyAt) || (protocol == packet.TCP || protocol == packet.UDP) && reaches(s.resolverAt)
}

// sessionAt finds the session of whoever has reached a listener. A machine of the
// segment has one already, since its first packet came past the judge.
func (s *server) sessionAt(a netip.Addr) *session.Session {
	why := reason.UnknownClient
	if s.near.contains(a) && !s.own.Contains(a) {
		s.segment.arrivalsAt(a).lookups.arrived()
		if known := s.roster.at(a); known != nil {
			return known
		}
	} else if a.IsLoopback() || s.Session.Policy().ListsSource(a) || anyContains(s.served, a) {
		found, _, err := s.roster.identify(nil, a, true, func() bool { return true })
		if err == nil {
			return found
		}
		why = reason.Limit
	}
	s.Session.Record(session.Refusal(audit.Flow, rules.Flow{Source: a}, why))
	return nil
}

// listsSources reports whether the policy itself says whom a listener is for.
func listsSources(policy *rules.Policy) bool {
	return slices.ContainsFunc(slices.Collect(policy.Rules()), func(r outline.Rule) bool {
		return (r.Sources != nil || r.Clients != nil) && outline.Grants(r.Verdict)
	})
}
