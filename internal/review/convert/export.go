package convert

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
	"postern/rules"
)

// maxGrants bounds the pieces that deny and kill rules may cut allow rules into.
const maxGrants = 100_000

var errTooIntricate = errors.New("the export would be too large: let rules share their lists of ports and sources, or export a part of the policy")

// Export says what to make of a policy.
type Export struct {
	Format string
	// Name and Pods are those of a NetworkPolicy. Pods holds labels, and is empty for all.
	Name string
	Pods map[string]string
	// Interface, if set, makes iptables rules for a gateway whose clients are behind it.
	Interface string
}

// grant is a region of flows that the policy allows, whatever names they use.
type grant struct {
	rule         *outline.Rule
	sources      *netipx.IPSet
	destinations *netipx.IPSet
	services
}

type exporter struct {
	Export
	notes
}

// Do writes the part of a policy that is about addresses and ports.
func (ex Export) Do(policy *rules.Policy) (Result, error) {
	e := &exporter{Export: ex}
	write := map[string]func([]grant) ([]byte, error){"k8s": e.kubernetes, "iptables": e.iptables, "ip6tables": e.iptables}[ex.Format]
	switch {
	case write == nil:
		return Result{}, fmt.Errorf("--to %q is not a format: write k8s, iptables or ip6tables", ex.Format)
	case ex.Format == "k8s" && ex.Interface != "":
		return Result{}, errors.New("--interface is for iptables: leave it out")
	case ex.Format != "k8s" && (ex.Name != "" || len(ex.Pods) > 0):
		return Result{}, errors.New("--name and --pods are for k8s: leave them out")
	}
	grants, err := e.grants(policy.Outline())
	if err != nil {
		return Result{}, err
	}
	text, err := write(grants)
	return Result{text, e.clipped()}, err
}

// grants takes what the allow rules open, less all that any other rule could refuse.
func (e *exporter) grants(policy *outline.Policy) (all []grant, err error) {
	for _, s := range policy.Settings {
		if len(s.Block) > 0 {
			e.note("left out the %s settings: only postern enforces them", s.Block[0])
		}
	}
	for _, r := range policy.Inbound {
		e.note("left out inbound %q: only egress is exported", r.Name)
	}
	var refusals []grant
	for n := range policy.Rules {
		if g, refuses := e.refusal(&policy.Rules[n]); refuses {
			refusals = append(refusals, g)
		}
	}
	for n := range policy.Rules {
		pieces := e.opening(&policy.Rules[n])
		for _, refusal := range refusals {
			var rest []grant
			for _, piece := range pieces {
				rest = append(rest, e.subtract(piece, refusal)...)
			}
			pieces = rest
			if len(all)+len(pieces) > maxGrants {
				return nil, errTooIntricate
			}
		}
		all = append(all, pieces...)
	}
	if all == nil {
		e.note("no rule could be exported, so the result refuses everything")
	}
	return all, nil
}

func (e *exporter) sourcesOf(r *outline.Rule) *netipx.IPSet {
	if r.Sources == nil || e.Interface == "" {
		return everywhere
	}
	return setOf(r.Sources)
}

// refusal is the region in which a rule may refuse a packet that an address rule admits.
func (e *exporter) refusal(r *outline.Rule) (grant, bool) {
	g := grant{r, e.sourcesOf(r), without(setOf(r.CIDRs), setOf(r.ExceptCIDRs)), servicesOf(*r)}
	if outline.Grants(r.Verdict) {
		return g, false
	}
	if r.Verdict == "kill" {
		e.note("kill %q only refuses: nothing is ended, and nobody is alerted", r.Name)
	}
	if r.Sources != nil && e.Interface == "" {
		e.note("%s %q is applied to every source, since sources cannot be told apart", r.Verdict, r.Name)
	}
	if r.Clients != nil {
		e.note("%s %q is applied to every client, since only postern tells them apart", r.Verdict, r.Name)
	}
	if r.Domains != nil {
		// Only on these ports does postern read the name of a flow that an address rule admits.
		g.destinations, g.services = everywhere, g.intersect(services{tcp: portset.Of(80, 443)})
		e.note("%s %q has domains, which cannot be expressed: a server that an exported address rule allows is reachable by any name", r.Verdict, r.Name)
	}
	return g, true
}

// opening is what an allow rule opens by itself: one grant, or none.
func (e *exporter) opening(r *outline.Rule) []grant {
	switch {
	case r.Verdict == "ask":
		e.note("left out ask %q: there is nobody to ask, so its flows are refused", r.Name)
		return nil
	case r.Verdict != "allow":
		return nil
	case r.Domains != nil:
		e.note("left out allow %q: domains cannot be expressed, so its flows are refused", r.Name)
		return nil
	case r.Clients != nil, !r.Expires.IsZero(), r.Tainting != outline.Tainting{}:
		e.note("left out allow %q: only postern enforces clients, expires and taints", r.Name)
		return nil
	case r.Sources != nil && e.Interface == "":
		e.note("left out allow %q: sources need iptables rules for a gateway, with --interface", r.Name)
		return nil
	}
	var open []netip.Prefix
	for _, cidr := range r.CIDRs {
		if closed := guardedIn(cidr); closed == nil {
			open = append(open, cidr)
		} else {
			open = append(open, without(setOf([]netip.Prefix{cidr}), setOf(closed)).Prefixes()...)
		}
	}
	g := grant{r, e.sourcesOf(r), without(setOf(open), setOf(r.ExceptCIDRs)), servicesOf(*r)}
	if overlap(g.destinations, embedding) && e.Format != "iptables" {
		e.note("allow %q: left out the IPv6 addresses that embed an IPv4 address (NAT64, 6to4, Teredo), which CIDRs cannot judge", r.Name)
	}
	g.destinations = without(g.destinations, embedding)
	if dns := (services{tcp: portset.Of(dnsPort), udp: portset.Of(dnsPort)}); !r.DirectDNS && !g.intersect(dns).empty() {
		e.note("allow %q: left out port 53, which postern answers itself unless a rule sets direct_dns", r.Name)
		g.services = g.without(dns)
	}
	if slices.ContainsFunc(r.CIDRs, func(p netip.Prefix) bool { return !p.IsSingleIP() }) {
		e.note("postern keeps its own machine's addresses out of a wider CIDR, but the export cannot know them: add a deny rule for any that matter")
	}
	return nonEmpty(g)
}

func (e *exporter) subtract(g, refusal grant) []grant {
	shared := g.intersect(refusal.services)
	if shared.empty() || !overlap(g.destinations, refusal.destinations) || !overlap(g.sources, refusal.sources) {
		return []grant{g}
	}
	if refusal.rule.Domains != nil {
		e.note("allow %q: left out the web ports on which %s %q refuses flows by name", g.rule.Name, refusal.rule.Verdict, refusal.rule.Name)
	}
	sources := intersect(g.sources, refusal.sources)
	return nonEmpty(
		grant{g.rule, without(g.sources, refusal.sources), g.destinations, g.services},
		grant{g.rule, sources, g.destinations, g.without(shared)},
		grant{g.rule, sources, without(g.destinations, refusal.destinations), shared})
}

func nonEmpty(grants ...grant) []grant {
	return slices.DeleteFunc(grants, func(g grant) bool { return g.empty() || isEmpty(g.sources) || isEmpty(g.destinations) })
}
