package rules

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
)

// draft is a rule as it was written, in a file or as a flag. What was left out is nil.
type draft struct {
	name  string
	place outline.Place
	// filePlace is where its list file is named.
	filePlace outline.Place
	entries   []outline.Entries
	verdict   Verdict
	// domains is empty, but not nil, if file has them all.
	domains       []outline.Pattern
	file          *nameList
	cidrs         []netip.Prefix
	exceptDomains []outline.Pattern
	exceptCIDRs   []netip.Prefix
	resolvesTo    []netip.Prefix
	sources       []netip.Prefix
	clients       *clientSet
	expires       int64
	tainting      outline.Tainting
	ports         []portset.Range
	protocols     []Protocol
	directDNS     bool
	requests      []request
	git, inspect  bool
	// quiet keeps a deny rule's refusals out of the summary.
	quiet bool
	// timeout is how long an ask rule holds a flow.
	timeout time.Duration
	limits  []*limit
}

// rule is a compiled rule, less its domains or cidrs, which are in the policy's indexes.
type rule struct {
	rank           int32 // its place among the rules by name
	verdict        Verdict
	tcp, udp, icmp bool
	// total marks a deny or kill with no limit of port, protocol or request.
	total     bool
	directDNS bool
	// beyondScope marks an allow whose names can lead nowhere inside the scope.
	beyondScope  bool
	git, inspect bool
	// offered marks a rule that --ask stands for.
	offered  bool
	tainting outline.Tainting
	requests []request
	ports    portset.Set

	audience
	// expires is in seconds since 1970, or zero for never.
	expires int64

	resolvesTo, exceptCIDRs *prefixSet
	exceptDomains           nameSet
	limits                  []*limit
	name                    string
}

// allDomains spells the file out.
func (d *draft) allDomains() []outline.Pattern {
	if d.file == nil {
		return d.domains
	}
	return d.file.appendTo(slices.Clip(d.domains))
}

func byName(a, b *rule) int { return strings.Compare(a.name, b.name) }

// compile fills in the defaults for what was left out.
func (d *draft) compile() *rule {
	r := &rule{
		name: d.name, verdict: d.verdict, directDNS: d.directDNS, limits: d.limits,
		ports:    portset.New(d.ports),
		audience: audience{newPrefixSet(d.sources), d.clients}, expires: d.expires, resolvesTo: newPrefixSet(d.resolvesTo),
		exceptCIDRs: newPrefixSet(d.exceptCIDRs), exceptDomains: newNameSet(d.exceptDomains),
		total:    !d.verdict.grants() && d.ports == nil && d.protocols == nil && d.requests == nil,
		requests: d.requests, git: d.git, inspect: d.inspect || d.requests != nil,
		tainting: d.tainting, offered: d.verdict == Ask && d.place.File == "",
	}
	switch {
	case d.protocols != nil:
		r.tcp, r.udp, r.icmp = slices.Contains(d.protocols, TCP), slices.Contains(d.protocols, UDP), slices.Contains(d.protocols, ICMP)
	case d.verdict.grants() && (d.domains != nil || d.ports != nil):
		r.tcp = true
	default:
		r.tcp, r.udp, r.icmp = true, true, d.ports == nil && d.requests == nil
	}
	switch {
	case d.ports != nil:
	case d.verdict.grants() && d.domains != nil:
		r.ports = portset.Of(httpPort, httpsPort)
	default:
		r.ports = portset.All()
	}
	return r
}

func (r *rule) covers(protocol Protocol, port uint16) bool {
	switch protocol {
	case TCP:
		return r.tcp && r.ports.Contains(port)
	case UDP:
		return r.udp && r.ports.Contains(port)
	case ICMP:
		return r.icmp
	default:
		return r.total
	}
}

// plainest is first, but prefers a rule that needs no taint. Only a may be nil.
func plainest(a, b *rule) *rule {
	switch {
	case a == nil || (a.tainting.If == "") == (b.tainting.If == ""):
		return first(a, b)
	case a.tainting.If == "":
		return a
	}
	return b
}

// first picks the rule whose name sorts first. Either may be nil.
func first(a, b *rule) *rule {
	if a == nil || b != nil && b.rank < a.rank {
		return b
	}
	return a
}
