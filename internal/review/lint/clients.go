package lint

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"postern/internal/lang/outline"
)

// checkClients finds rights that go by an address which anyone could take, or that have run out.
func (l *linter) checkClients(inbound []outline.Rule) {
	for _, r := range l.rules {
		l.checkExpiry(r.Rule, r.String())
		if !r.grants() && r.Sources != nil && r.Clients == nil {
			l.report(denySources, r.Place, r.Place, r.String()+" misses a client's other addresses, such as its temporary IPv6 ones, and its link-local one at the resolver",
				"write clients in place of sources, which holds for a machine at every address")
		}
		for i := 0; r.grants() && r.Clients == nil && i < len(r.Sources); i++ {
			l.checkReserved(r.Sources[i], r.Places("sources")[i], r.Place, r.String())
		}
	}
	for i := range inbound {
		l.checkExpiry(&inbound[i], fmt.Sprintf("inbound %q", inbound[i].Name))
	}
	for b := range l.blocks("secret") {
		for _, text := range b.values("sources") {
			if source, err := netip.ParseAddr(text); err == nil && b.values("clients") == nil {
				l.checkReserved(netip.PrefixFrom(source, source.BitLen()), b.at("sources"), b.at(""), b.String())
			}
		}
	}
	for b := range l.blocks("client") {
		if slices.Contains(b.values("monitor"), "true") {
			l.report(monitored, b.at("monitor"), b.at(""), b.String()+" is only monitored: whatever lacks a rule is let through", "remove monitor, once its rules are learned")
		}
	}
}

func (l *linter) checkExpiry(r *outline.Rule, subject string) {
	if !r.Expires.IsZero() && !r.Expires.After(time.Now()) {
		l.report(expired, r.Place, r.Place, subject+" expired at "+r.Expires.Format(time.RFC3339), "remove it, or move expires on")
	}
}

func (l *linter) checkReserved(source netip.Prefix, at, block outline.Place, subject string) {
	if source.IsSingleIP() && !source.Addr().IsLoopback() && l.policy.Owner(source.Addr()).Name == "" {
		l.report(unreservedSource, at, block, fmt.Sprintf("no client block reserves %s, so any machine that takes that address gets %s", source.Addr(), subject),
			"add a client block with that address and its mac")
	}
}
