// Package rules compiles HCL into an immutable Policy, and judges flows and
// lookups by it. It must never use the network or the clock, so that the same
// question always gets the same answer, whoever asks.
package rules

import (
	"net/netip"
	"slices"
)

// Policy is a compiled policy. It is safe for concurrent use, and callers must
// not change what its methods return. The zero Policy refuses everything.
type Policy struct {
	rules     []*rule // by name
	names     nameIndex
	addresses addressIndex
	scope     *prefixSet
	switches  []killSwitch

	// Facts about the rules as a whole, worked out once.
	addressPorts  map[Protocol]portSet
	refusesByName bool
	directDNS     bool

	upstreams []netip.AddrPort
	zones     map[string]*Zone
	reverse   map[netip.Addr]Name
	sandbox   Sandbox
	files     []string
}

// Sandbox is what a policy grants to a wrapped command besides the network.
// Paths are as written: they may be relative, or begin with "~".
type Sandbox struct {
	Home    string
	Read    []string
	Write   []string
	Hide    []string
	Sockets []string
	// Pass holds names of environment variables, in which * matches anything.
	Pass []string
}

// Sandbox returns the filesystem and environment blocks.
func (p *Policy) Sandbox() Sandbox { return p.sandbox }

// Files lists the files that the policy was read from.
func (p *Policy) Files() []string { return p.files }

// Len is the number of allow, deny and kill rules.
func (p *Policy) Len() int { return len(p.rules) }

// Position says where the named rule is written, as file:line:column. It is
// empty for a name that no file defines.
func (p *Policy) Position(name string) string {
	i, found := slices.BinarySearchFunc(p.rules, &rule{name: name}, byName)
	if !found {
		return ""
	}
	return p.rules[i].position
}

// LimitedToSources names the rules and kill switches that apply only to some
// clients of a gateway, and so to no flow without a source.
func (p *Policy) LimitedToSources() []string {
	var names []string
	for _, r := range p.rules {
		if r.sources != nil {
			names = append(names, r.name)
		}
	}
	for _, s := range p.switches {
		if s.sources != nil {
			names = append(names, s.name)
		}
	}
	return names
}

// RefusesByName reports whether any deny or kill rule has domains.
func (p *Policy) RefusesByName() bool { return p.refusesByName }

// AllowsDirectDNS reports whether any rule sets direct_dns.
func (p *Policy) AllowsDirectDNS() bool { return p.directDNS }

// AllowsAddressesOn reports whether any allow rule with cidrs covers the port.
// If none does, a name that no rule allows there is refused wherever it leads.
func (p *Policy) AllowsAddressesOn(protocol Protocol, port uint16) bool {
	return p.addressPorts[protocol].contains(port)
}
