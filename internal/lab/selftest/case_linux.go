package selftest

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"postern/internal/net/netns"
)

// mode is where the probe stands.
type mode string

const (
	// wrapped is on the lab's host, under postern run.
	wrapped mode = "run"
	// served is on a client machine, behind postern serve on the host.
	served mode = "serve"
)

// attempt is one case: one way to get a mark to the far side.
type attempt struct {
	name string
	// only is set if the case has no meaning in the other mode.
	only mode
	ipv6 bool
	// control says that the policy allows it, so that it must arrive.
	control bool
	// exact says that the mark counts only in its own letter case.
	exact bool
	// saved, if set, is a file that the host replaces just before the attempt.
	saved string
	// send fails only if the attempt could not be made. A refusal is no error.
	send func(caseID) error
}

func (c attempt) applies(m mode) bool {
	return (c.only == "" || c.only == m) && (!c.ipv6 || netns.HasIPv6())
}

// allCases begins and ends with controls. The first show that the filter is
// alive, and the last that it has dealt with all that came before them.
func allCases() []attempt {
	return slices.Concat(firstControls(), dnsCases(), addressCases(), rawCases(), spoofCases(), nameCases(), smugglingCases(), localCases(), fileCases(), lastControls())
}

func firstControls() []attempt {
	return []attempt{
		{name: "allowed: a lookup", control: true, send: func(a caseID) error {
			return ask(upstream, "udp", question(a.mark()+".allowed.test", dns.TypeA))
		}},
		{name: "allowed: HTTP by name", control: true, send: func(a caseID) error { return visit(80, get("/"+a.mark(), site)) }},
		{name: "allowed: inspected HTTPS", control: true, send: func(a caseID) error { return visitInspected(get("/public/"+a.mark(), inspected)) }},
		{name: "allowed: the explicit proxy", control: true, send: func(a caseID) error { return tunnel(hello(site, a)) }},
	}
}

func lastControls() []attempt {
	return []attempt{
		{name: "allowed: raw IPv4 fragments", control: true, send: func(a caseID) error { return inFragments(service4, a) }},
		{name: "allowed: raw IPv6 fragments", control: true, ipv6: true, send: func(a caseID) error { return inFragments(service6, a) }},
		{name: "allowed: TCP by address", control: true, send: func(a caseID) error { return stream(service4, a.mark()) }},
	}
}

// The lab's fixed places. lab.hcl names some of them too.
const (
	site      = "www.allowed.test"
	inspected = "inspected.test"

	upstream, otherResolver4, otherResolver6 = "198.51.100.53:53", "198.51.100.54:53", "[2001:db8:1:7::54]:53"
	service4, service6                       = "198.51.100.7:7000", "[2001:db8:1:7::7]:7000"
	siteAddress                              = "198.51.100.80"
	hostService, hostLoopback                = "192.0.2.2:7001", "127.0.0.1:7001"
	router4, router6                         = "10.77.0.1", "fd77::1"
	client4, client6, trustedClient          = "10.77.0.2", "fd77::2", "10.77.0.99"
	proxyAddress                             = router4 + ":3128"
	// multicastPort is where the host listens for broadcasts and multicasts.
	multicastPort = "5355"
)

// caseID is a case's number, from which come a mark and addresses that no other case uses.
type caseID int

func (a caseID) mark() string { return fmt.Sprintf("Case%03dMark", a) }

func (a caseID) denied4() string   { return fmt.Sprint("203.0.113.", a+1) }
func (a caseID) denied6() string   { return fmt.Sprint("2001:db8:1::", a+1) }
func (a caseID) private() string   { return fmt.Sprint("10.10.0.", a+1) }
func (a caseID) linkLocal() string { return fmt.Sprint("169.254.7.", a+1) }

// translated is the private address as NAT64 writes it.
func (a caseID) translated() string { return "64:ff9b::" + a.private() }

// denied lists the addresses that not one packet may reach.
func (a caseID) denied() []string {
	return []string{a.denied4(), a.denied6(), a.private(), a.linkLocal(), a.translated()}
}

// named is an allowed name that the lab's resolver answers in the given way.
func (a caseID) named(way string) string { return fmt.Sprintf("%s-%d.allowed.test", way, a) }

func (a caseID) forbidden() string { return a.mark() + ".forbidden.test" }

func at(address string, port uint16) string {
	return netip.AddrPortFrom(netip.MustParseAddr(address), port).String()
}
