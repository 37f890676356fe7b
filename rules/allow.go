package rules

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
	"postern/rules/internal/syntax"
)

// parseAllow makes the rule that [protocol://]destination[:ports] stands for.
func parseAllow(target string) (*draft, error) {
	r := &draft{name: "--allow " + target, verdict: Allow}
	rest := target
	if scheme, after, found := strings.Cut(target, "://"); found {
		protocol, err := parseProtocol(scheme)
		if err != nil {
			host, _ := hostOfURL(target)
			return nil, syntax.Wrong(target, "is a URL", fmt.Sprintf("give its host, as in %q, with :PORT unless that is 80 or 443", host))
		}
		r.protocols, rest = []Protocol{protocol}, after
	}

	destination, ports, hasPorts := splitPorts(rest)
	if hasPorts {
		if r.protocols != nil && r.protocols[0] == ICMP {
			return nil, syntax.Wrong(target, "has a port, but icmp has none", "remove the port")
		}
		parsed, err := parsePorts(ports)
		if err != nil {
			return nil, err
		}
		r.ports = append(r.ports, parsed)
	}

	host, _, _ := strings.Cut(destination, "/")
	if _, err := netip.ParseAddr(host); err == nil {
		prefix, err := parsePrefix(destination)
		r.cidrs = append(r.cidrs, prefix)
		return r, err
	}
	name, err := parsePattern(destination)
	r.domains = append(r.domains, name)
	return r, err
}

// askingEverything gives the rules that --ask stands for. A person may be away, so they wait as long as any may.
func askingEverything() []*draft {
	ports := []portset.Range{{Low: 1, High: math.MaxUint16}}
	everywhere := []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	return []*draft{
		{name: "--ask domains", verdict: Ask, domains: []outline.Pattern{{Below: true}}, ports: ports, timeout: time.Hour},
		{name: "--ask cidrs", verdict: Ask, cidrs: everywhere, ports: ports, timeout: time.Hour},
	}
}

// splitPorts separates ":ports". An IPv6 address needs brackets to have any.
func splitPorts(text string) (destination, ports string, found bool) {
	if inner, rest, closed := strings.Cut(text, "]"); closed && strings.HasPrefix(inner, "[") && strings.Contains(inner, ":") {
		ports, found = strings.CutPrefix(rest, ":")
		if found || rest == "" {
			return inner[1:], ports, found
		}
	}
	if strings.Count(text, ":") == 1 {
		return strings.Cut(text, ":")
	}
	return text, "", false
}
