// Package rules compiles HCL into an immutable Policy, and judges flows and
// lookups by it. A Policy must never use the network or the clock, so that the same
// question always gets the same answer, whoever asks.
package rules

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
	"postern/internal/plain"
)

// Policy is a compiled policy. It is safe for concurrent use, and callers must
// not change what its methods return. The zero Policy refuses everything.
type Policy struct {
	compiled
	facts facts
	// expiries holds, in order, the times at which a rule ends.
	expiries  []int64
	taints    taints
	switches  []killSwitch
	learning  learning
	secrets   []*Secret
	alerts    []Alert
	hostPorts []hostPort

	limits     limits
	tunnelling tunnelling

	upstreams []netip.AddrPort
	zones     map[string]*Zone
	reverse   map[netip.Addr]Name
	sandbox   Sandbox
	clients   clients
	inbound   []*inboundRule // by name
	parent    parentProxy
	review    outline.Review
	parts     outline.Parts
	tools     tools
	settings  []outline.Setting
}

// compiled is the part of a policy that follows from its rules and its scope.
type compiled struct {
	drafts     []*draft // by name
	rules      []*rule  // one for each draft
	names      nameIndex
	addresses  addressIndex
	scopeCIDRs []netip.Prefix
	scope      *prefixSet

	// Facts about the rules as a whole, worked out once.
	addressPorts  map[Protocol]portset.Set
	refusesByName bool
	inspects      bool
	exclusive     []*Secret
	allowedCIDRs  []netip.Prefix
	sources       *prefixSet // of every allow rule
}

// Sandbox is what a policy grants to a wrapped command besides the network.
// Paths are as written: they may be relative, or begin with "~".
type Sandbox struct {
	Home    string
	Read    []string
	Write   []string
	Hide    []string
	Sockets []string
	// Protect holds patterns of what is read-only inside writable folders.
	Protect []string
	// Repository shares the git repository around the working directory.
	Repository bool
	// Pass holds names of environment variables, in which * matches anything.
	Pass []string
	// Set holds variables with their values, and Files further read-only files by their paths.
	Set, Files map[string]string
	HostPorts  []HostPort
}

// Sandbox returns the filesystem, environment and host_port blocks.
func (p *Policy) Sandbox() Sandbox { return p.sandbox }

// Files lists the files that the policy was read from, with those that it includes and its lists.
func (p *Policy) Files() []string { return slices.Concat(p.parts.Files, p.parts.Lists) }

// Len is the number of allow, deny and kill rules.
func (p *Policy) Len() int { return len(p.rules) }

// Position says where the named rule is written, as file:line:column. It is
// empty for a name that no file defines.
func (p *Policy) Position(name string) string {
	i, found := slices.BinarySearchFunc(p.rules, &rule{name: name}, byName)
	if !found || p.drafts[i].place.File == "" {
		return ""
	}
	return plain.Text(p.drafts[i].place.String())
}

// LimitedToSources names the rules and blocks that apply only to some clients
// of a gateway, and so to no flow without a source.
func (p *Policy) LimitedToSources() []string {
	var names []string
	for _, l := range p.limits.session {
		if l.isLimited() {
			names = append(names, l.Name)
		}
	}
	for _, r := range p.rules {
		if r.isLimited() {
			names = append(names, r.name)
		}
	}
	for _, s := range p.switches {
		if s.isLimited() {
			names = append(names, s.name)
		}
	}
	for _, r := range p.inbound {
		names = append(names, r.name)
	}
	return append(names, slices.Sorted(maps.Keys(p.clients.byName))...)
}

// Inspects reports whether any flow's TLS may have to be opened.
func (p *Policy) Inspects() bool { return p.inspects }

// Asks reports whether there is any ask rule.
func (p *Policy) Asks() bool {
	return slices.ContainsFunc(p.rules, func(r *rule) bool { return r.verdict == Ask })
}

// Timeout is how long the named ask rule holds a flow.
func (p *Policy) Timeout(name string) time.Duration {
	if i, found := slices.BinarySearchFunc(p.rules, &rule{name: name}, byName); found {
		return p.drafts[i].timeout
	}
	return 0
}

// IsOffered reports whether the named rule is one that --ask stands for.
func (p *Policy) IsOffered(name string) bool {
	i, found := slices.BinarySearchFunc(p.rules, &rule{name: name}, byName)
	return found && p.rules[i].offered
}

// Quiet reports whether the named rule's refusals are expected, and so not worth telling a person.
func (p *Policy) Quiet(name string) bool {
	i, found := slices.BinarySearchFunc(p.rules, &rule{name: name}, byName)
	return found && p.drafts[i].quiet
}

// RefusesByName reports whether a name can undo an address rule: some deny or kill rule has domains, or some domain is inspected.
func (p *Policy) RefusesByName() bool { return p.refusesByName }

// AllowedCIDRs lists the cidrs of all allow rules: no address rule admits anything outside them.
func (p *Policy) AllowedCIDRs() []netip.Prefix { return p.allowedCIDRs }

// ListsSource reports whether some allow rule has the client in its sources or clients.
func (p *Policy) ListsSource(client netip.Addr) bool { return p.sources.contains(client) }

// AllowsAddressesOn reports whether any allow rule with cidrs covers the port.
// If none does, a name that no rule allows there is refused wherever it leads.
func (p *Policy) AllowsAddressesOn(protocol Protocol, port uint16) bool {
	return p.addressPorts[protocol].Contains(port)
}
