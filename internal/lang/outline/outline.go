// Package outline is what a policy says, as plain data for the tools that review
// it. It must never be used to judge a flow: that is the compiled policy's job.
package outline

import (
	"fmt"
	"iter"
	"net"
	"net/netip"
	"strings"
	"time"

	"postern/internal/lang/portset"
)

// Policy is the outline of one policy. Its users must not change it.
type Policy struct {
	// Rules is sorted by name.
	Rules []Rule
	// Inbound holds the inbound blocks, each with its to as CIDRs and its from as Sources.
	Inbound []Rule
	// Settings holds everything outside rules, inbound blocks, locals and tests, in the order written.
	Settings []Setting
}

// Place is a position in a file. It is zero for a rule that a flag made.
type Place struct {
	File         string
	Line, Column int32
}

func (p Place) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Rule is a rule with its defaults filled in. A list that was left out is nil.
type Rule struct {
	Name string
	// Verdict is the type of its block.
	Verdict string
	Place   Place
	Entries []Entries
	// File is where its list file is named. That file's entries follow those that are written.
	File Place
	// Clients is nil, and Expires zero, if there is no such limit.
	Clients *Clients
	Expires time.Time
	Tainting

	Domains, ExceptDomains                  []Pattern
	CIDRs, ExceptCIDRs, ResolvesTo, Sources []netip.Prefix
	// Ports applies to TCP and UDP, and may begin with 0.
	Ports          portset.Set
	TCP, UDP, ICMP bool
	// Total marks a deny or kill with no other limit than its destinations and
	// sources. It covers every IP protocol, and lookups.
	Total     bool
	DirectDNS bool
	// Requests, unless nil, limits the rule to the requests that one entry matches. git is spelled out in it.
	Requests []Request
	// Inspect says that the rule turns inspection on, as any with Requests does. Git says that it has that shorthand.
	Inspect, Git bool
	// Timeout is that of an ask rule.
	Timeout time.Duration
}

// Grants reports whether a rule with this verdict opens something, with approval or without.
func Grants(verdict string) bool { return verdict == "allow" || verdict == "ask" }

// Request is some methods on some paths, each a urlpath.Glob. A nil list is no limit.
type Request struct {
	Methods, Paths []string
	// Actions holds the patterns of what its body may ask for.
	Actions []Action
}

// Pattern is one name, or with Below every name under it. The root is "".
type Pattern struct {
	Name  string
	Below bool
}

func (p Pattern) String() string {
	switch {
	case !p.Below:
		return p.Name
	case p.Name == "":
		return "*"
	}
	return "*." + p.Name
}

// Parents yields the names above a name, the nearest first and the root last.
func Parents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := name; rest != ""; {
			_, rest, _ = strings.Cut(rest, ".")
			if !yield(rest) {
				return
			}
		}
	}
}

// PortRange includes both of its ends.
type PortRange = portset.Range

// Setting is an attribute, or a block, in which case Attribute is empty.
type Setting struct {
	// Block holds the types and labels that lead to it: tool, scan, param, target.
	Block     []string
	Attribute string
	// Values is the value with its locals filled in, as it was spelled: one entry
	// for each of a list's, and "key = value" for each of a map's.
	Values []string
	Place  Place
}

// Likeness stands for all the names that one policy cannot tell apart.
type Likeness string

// Client is a client block.
type Client struct {
	Name string
	// MAC is nil for one that is known by its addresses.
	MAC       net.HardwareAddr
	Addresses []netip.Addr
	Groups    []string
	Monitor   bool
}

// Clients is a list of clients and groups, and the names of the clients that it comes to.
type Clients struct {
	Written []string
	Members map[string]bool
}

// Entries holds the place of each entry of one of a rule's lists.
type Entries struct {
	Attribute string
	Places    []Place
}

// Places gives the places of the entries of the list with that name.
func (r Rule) Places(attribute string) []Place {
	for _, list := range r.Entries {
		if list.Attribute == attribute {
			return list.Places
		}
	}
	return nil
}
