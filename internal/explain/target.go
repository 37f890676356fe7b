package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"postern/rules"
)

// parseTarget returns a flow with no protocol for a lookup.
func parseTarget(text string) (f rules.Flow, err error) {
	wrong := func(cause string) (rules.Flow, error) {
		return f, fmt.Errorf(`%q %s: write host:port, udp://host:port, icmp://address, dns://name, a URL or "POST https://host/path"`, text, cause)
	}
	words := strings.Fields(text)
	if len(words) == 0 || len(words) > 2 || len(words) == 2 && !strings.HasPrefix(strings.ToLower(words[1]), "http") {
		return wrong("is not a target")
	}
	scheme, rest, found := strings.Cut(words[len(words)-1], "://")
	if !found {
		scheme, rest = "tcp", scheme
	}
	known, ok := map[string]struct {
		protocol rules.Protocol
		port     string
	}{
		"tcp": {rules.TCP, ""}, "udp": {rules.UDP, ""}, "icmp": {rules.ICMP, ""}, "dns": {},
		"http": {rules.TCP, "80"}, "https": {rules.TCP, "443"}, "ws": {rules.TCP, "80"}, "wss": {rules.TCP, "443"}, "ssh": {rules.TCP, "22"},
	}[strings.ToLower(scheme)]
	if !ok {
		return wrong("has an unknown scheme")
	}
	if f.Protocol = known.protocol; f.Protocol == 0 {
		f.Name, err = rules.ParseName(rest)
		return f, err
	}
	if f.Protocol == rules.ICMP {
		f.Name, f.Address, err = rules.ParseHost(rest)
		return f, err
	}
	u, err := url.Parse("//" + rest)
	if err != nil || known.port == "" && u.Path != "" {
		return wrong("is not a target")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), known.port), 10, 16)
	if err != nil || port == 0 {
		return wrong("needs a port from 1 to 65535")
	}
	f.Port = uint16(port)
	f.Name, f.Address, err = rules.ParseHost(u.Hostname())
	return f, err
}
