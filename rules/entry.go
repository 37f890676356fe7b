package rules

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
	"postern/rules/internal/syntax"
)

func parsePattern(text string) (outline.Pattern, error) {
	wrong := func(cause, fix string) (outline.Pattern, error) {
		return outline.Pattern{}, syntax.Wrong(text, cause, fix)
	}
	if text == "*" || text == "*." {
		return outline.Pattern{Below: true}, nil
	}
	rest, below := strings.CutPrefix(text, "*.")
	name, err := ParseName(rest)
	if err == nil {
		return outline.Pattern{Name: name.text, Below: below}, nil
	}
	if _, notCIDR := parsePrefix(text); notCIDR == nil {
		return wrong("is an address, not a name", fmt.Sprintf("put it in a rule with cidrs = [%q]", text))
	}
	if host, ok := hostOfURL(text); ok {
		return wrong("is a URL, not a name", fmt.Sprintf("write %q", host))
	}
	if host, port, notSplit := net.SplitHostPort(text); notSplit == nil {
		return wrong("has a port", fmt.Sprintf("write %q, and add ports = [%s]", host, port))
	}
	if strings.HasPrefix(text, ".") && len(text) > 1 {
		return wrong("begins with a dot", fmt.Sprintf("write %q for the names below it, and %q for the name itself", "*"+text, text[1:]))
	}
	if strings.Contains(rest, "*") {
		return wrong("has a * that is not its whole first label", `write "*.example.com" for every name below example.com`)
	}
	return outline.Pattern{}, err
}

func hostOfURL(text string) (string, bool) {
	if !strings.Contains(text, "/") {
		return "", false
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		return "", false
	}
	return u.Hostname(), u.Hostname() != ""
}

func parsePrefix(text string) (netip.Prefix, error) {
	wrong := func(cause, fix string) (netip.Prefix, error) { return netip.Prefix{}, syntax.Wrong(text, cause, fix) }
	if !strings.Contains(text, "/") {
		name, a, _ := ParseHost(text)
		if a.IsValid() {
			return netip.PrefixFrom(a, a.BitLen()), nil
		}
		if name.IsValid() {
			return wrong("is a name, not an address", "write an address or a CIDR; names go in a rule with domains")
		}
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return wrong("is not an address or a CIDR", `write one such as "10.0.0.5", "10.0.0.0/24" or "2001:db8::/32"`)
	}
	if prefix != prefix.Masked() {
		return wrong("has host bits set", fmt.Sprintf("write %q for the network, or %q for the one address", prefix.Masked(), prefix.Addr()))
	}
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix, nil
}

func parseAddress(text string) (netip.Addr, error) {
	if _, a, _ := ParseHost(text); a.IsValid() {
		return a, nil
	}
	return netip.Addr{}, syntax.Wrong(text, "is not an address", `write one such as "10.0.0.5" or "2001:db8::5"`)
}

func parsePorts(text string) (portset.Range, error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, errLow := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	high, errHigh := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	switch {
	case errLow != nil || errHigh != nil || low == 0 || high == 0:
		return portset.Range{}, syntax.Wrong(text, "is not a port", `write a number from 1 to 65535, or a range such as "8000-8100"`)
	case low > high:
		return portset.Range{}, syntax.Wrong(text, "runs backwards", fmt.Sprintf(`write "%d-%d"`, high, low))
	}
	return portset.Range{Low: uint16(low), High: uint16(high)}, nil
}

func parseProtocol(text string) (Protocol, error) {
	for _, p := range []Protocol{TCP, UDP, ICMP} {
		if strings.EqualFold(text, p.String()) {
			return p, nil
		}
	}
	return 0, syntax.Wrong(text, "is not a protocol", `write "tcp", "udp" or "icmp"; an application is chosen by its port`)
}
