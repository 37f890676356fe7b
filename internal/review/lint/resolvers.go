package lint

import (
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules"
)

// dotPort is that of DNS over TLS and over QUIC.
const dotPort = 853

// publicResolvers lists well-known hosts that answer any name over an encrypted channel.
const publicResolvers = `
	dns.google dns.google.com 8.8.8.8 8.8.4.4 2001:4860:4860::8888 2001:4860:4860::8844
	cloudflare-dns.com mozilla.cloudflare-dns.com chrome.cloudflare-dns.com one.one.one.one
	1.1.1.1 1.0.0.1 2606:4700:4700::1111 2606:4700:4700::1001
	dns.quad9.net 9.9.9.9 149.112.112.112 2620:fe::fe doh.opendns.com 208.67.222.222 208.67.220.220
	dns.adguard-dns.com 94.140.14.14 94.140.15.15 dns.nextdns.io dns.mullvad.net doh.cleanbrowsing.org
	dns.alidns.com 223.5.5.5 doh.pub`

// checkResolvers finds the ways to look a name up that dnsguard does not see.
func (l *linter) checkResolvers() {
	const fix = "remove it; to use that resolver, name it in dns.upstreams, so that each lookup is judged first"
	reported := map[*rule]bool{}
	for _, r := range l.rules {
		if r.DirectDNS {
			l.report(directDNS, r.Place, r.Place, fmt.Sprintf("%s has direct_dns, so its lookups are neither judged nor logged", r), fix)
		}
		// A range is about something else, and is reported if a known resolver is in reach.
		if ports, _ := r.Ports.From(dotPort); r.strength == allow && ports == (outline.PortRange{Low: dotPort, High: dotPort}) {
			reported[r] = true
			l.report(encryptedDNS, r.Place, r.Place, fmt.Sprintf("%s opens port %d, where lookups are encrypted and cannot be judged", r, dotPort), fix)
		}
	}
	for host := range strings.FieldsSeq(publicResolvers) {
		name, a, _ := rules.ParseHost(host)
		for e := range l.holding(destination{outline.Pattern{Name: name.String()}, netip.PrefixFrom(a, a.BitLen())}) {
			r := e.rule
			if r.strength != allow || reported[r] || e.name == (outline.Pattern{Below: true}) {
				continue
			}
			for _, f := range []rules.Flow{
				{Protocol: rules.TCP, Port: httpsPort}, {Protocol: rules.UDP, Port: httpsPort},
				{Protocol: rules.TCP, Port: dotPort}, {Protocol: rules.UDP, Port: dotPort},
			} {
				policy, source := r.holder(l.policy)
				f.Name, f.Address, f.Source = name, a, source
				if d := policy.Decide(f); d.Verdict == rules.Allow && d.Rule == r.Name && !reported[r] {
					reported[r] = true
					l.reportEntry(encryptedDNS, e, fmt.Sprintf("reaches the public resolver %s on %s port %d, where lookups cannot be judged", host, f.Protocol, f.Port),
						"narrow the rule, or add a deny rule for public resolvers")
				}
			}
		}
	}
}
