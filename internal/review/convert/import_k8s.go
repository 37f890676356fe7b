package convert

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"postern/internal/lang/outline"
	"postern/internal/lang/portset"
)

// networkPolicy is one that limits egress.
type networkPolicy struct {
	name, namespace string
	line            int
	// pods spells the podSelector, and is empty for all pods.
	pods   string
	egress []*yaml.Node
}

// peer is some CIDRs less others.
type peer struct{ cidrs, except []string }

func (i *importer) kubernetes(text []byte) {
	var policies []networkPolicy
	for _, document := range i.documents(text) {
		policies = append(policies, i.object(document, "")...)
	}
	for _, p := range i.forOnePod(policies) {
		if p.pods != "" {
			i.noteAt(p.line, "the podSelector of %q is not imported: the rules apply to whatever runs under this policy", p.name)
		}
		for _, rule := range p.egress {
			i.egress(p.name, rule)
		}
	}
}

// object finds the policies in a document. The items of a typed list may leave out their kind.
func (i *importer) object(n *yaml.Node, listed string) (policies []networkPolicy) {
	fields := i.fields(n)
	kind, version := cmp.Or(i.text(fields["kind"]), listed), i.text(fields["apiVersion"])
	metadata := i.fields(fields["metadata"])
	p := networkPolicy{name: cmp.Or(i.text(metadata["name"]), "imported"), namespace: i.text(metadata["namespace"]), line: n.Line}
	switch {
	case kind == "":
		i.fail(n.Line, "this document has no kind: name a file of Kubernetes objects")
		return nil
	case strings.HasSuffix(kind, "List"):
		for _, item := range i.items(fields["items"]) {
			policies = append(policies, i.object(item, strings.TrimSuffix(kind, "List"))...)
		}
		return policies
	case !strings.EqualFold(kind, "NetworkPolicy") || version != "" && !strings.EqualFold(version, "networking.k8s.io/v1"):
		i.noteAt(n.Line, "left out %s %q: only NetworkPolicy of networking.k8s.io/v1 is read", kind, p.name)
		return nil
	}
	i.fields(n, "apiVersion", "kind", "metadata", "spec", "status")
	spec := i.fields(fields["spec"], "podSelector", "policyTypes", "egress", "ingress")
	p.egress = i.items(spec["egress"])
	p.pods = i.selector(spec["podSelector"])
	if len(i.items(spec["ingress"])) > 0 {
		i.noteAt(spec["ingress"].Line, "left out the ingress rules of %q: only egress is imported", p.name)
	}
	types := i.items(spec["policyTypes"])
	limitsEgress := types == nil && p.egress != nil
	for _, t := range types {
		if word := strings.ToLower(i.text(t)); word == "egress" {
			limitsEgress = true
		} else if word != "ingress" {
			i.fail(t.Line, "%.80q is not a policy type: write Ingress or Egress", t.Value)
		}
	}
	if !limitsEgress {
		i.noteAt(n.Line, "left out %q: it has no Egress in its policyTypes, so it says nothing about egress", p.name)
		return nil
	}
	return []networkPolicy{p}
}

func (i *importer) selector(n *yaml.Node) string {
	fields := i.fields(n, "matchLabels", "matchExpressions")
	terms := map[string]string{}
	for label, value := range i.fields(fields["matchLabels"]) {
		terms[label] = i.text(value)
	}
	for _, expression := range i.items(fields["matchExpressions"]) {
		e := i.fields(expression, "key", "operator", "values")
		terms[fmt.Sprintf("%s %s %q", i.text(e["key"]), i.text(e["operator"]), i.texts(e["values"]))] = ""
	}
	if len(terms) == 0 {
		return ""
	}
	return fmt.Sprintf("%q", terms)
}

// forOnePod keeps policies that are sure to apply together. Joining any others
// would give each kind of pod the access of the rest.
func (i *importer) forOnePod(policies []networkPolicy) []networkPolicy {
	var names []string
	var chosen []networkPolicy
	for _, p := range policies {
		full := strings.TrimPrefix(p.namespace+"/"+p.name, "/")
		names = append(names, full)
		if i.Select == "" || i.Select == p.name || i.Select == full {
			chosen = append(chosen, p)
		}
	}
	switch {
	case policies == nil:
		i.fail(1, "no NetworkPolicy here limits egress: name a file with one that has Egress in its policyTypes")
		return nil
	case chosen == nil:
		i.fail(1, "no NetworkPolicy for egress is named %q: give --select one of %s", i.Select, strings.Join(names, ", "))
		return nil
	}
	narrowest := slices.MaxFunc(chosen, func(a, b networkPolicy) int { return len(a.pods) - len(b.pods) })
	apart := func(p networkPolicy) bool {
		return p.namespace != narrowest.namespace || p.pods != "" && p.pods != narrowest.pods
	}
	if n := slices.IndexFunc(chosen, apart); n >= 0 {
		i.fail(chosen[n].line, "%q and %q are for different pods, and one policy would give each the other's access: give --select one of %s",
			narrowest.name, chosen[n].name, strings.Join(names, ", "))
	}
	return slices.DeleteFunc(policies, apart)
}

func (i *importer) egress(name string, n *yaml.Node) {
	fields := i.fields(n, "to", "ports")
	peers := i.peers(n.Line, i.items(fields["to"]))
	for _, s := range i.services(n.Line, i.items(fields["ports"])) {
		for _, p := range peers {
			i.rule("allow", name, func() {
				i.out.Strings("cidrs", p.cidrs)
				i.out.Strings("except", p.except)
				i.out.Ports(s.ports)
				if !slices.Equal(s.protocols, []string{"tcp"}) {
					i.out.Strings("protocols", s.protocols)
				}
				if s.directDNS {
					i.out.Set("direct_dns", "true")
				}
			})
			i.written += len(p.cidrs) + len(p.except) + len(s.ports)
			if i.written > maxValues {
				i.fail(n.Line, "these peers and ports make more than %d entries: split the file", maxValues)
				return
			}
		}
	}
}

// peers gives each block with exceptions a rule of its own, since those bind no other block.
func (i *importer) peers(line int, to []*yaml.Node) (peers []peer) {
	var whole peer
	if to == nil {
		i.noteAt(line, `a rule with no "to" allows every address`)
		whole.cidrs = []string{"0.0.0.0/0", "::/0"}
	}
	for _, n := range to {
		fields := i.fields(n, "ipBlock", "podSelector", "namespaceSelector")
		block := i.fields(fields["ipBlock"], "cidr", "except")
		switch {
		case fields["ipBlock"] == nil && len(fields) > 0:
			i.noteAt(n.Line, "left out a peer: a podSelector or namespaceSelector has no fixed addresses")
			continue
		case len(fields) != 1 || block["cidr"] == nil:
			i.fail(n.Line, "a peer needs either an ipBlock with a cidr, or selectors: write one of the two")
			continue
		}
		cidr := i.cidr(block["cidr"])
		p := peer{cidrs: []string{cidr.String()}}
		for _, item := range i.items(block["except"]) {
			except := i.cidr(item)
			if !cidr.Contains(except.Addr()) || except.Bits() <= cidr.Bits() {
				i.fail(item.Line, "%s is not a smaller part of %s: correct it, or remove it", except, cidr)
			}
			p.except = append(p.except, except.String())
		}
		if len(guardedIn(cidr)) > 0 {
			i.noteAt(n.Line, "%s will not open the loopback, link-local or multicast addresses in it: each needs a CIDR of its own", cidr)
		}
		if p.except == nil {
			whole.cidrs = append(whole.cidrs, p.cidrs...)
		} else {
			peers = append(peers, p)
		}
	}
	if whole.cidrs != nil {
		peers = slices.Insert(peers, 0, whole)
	}
	return peers
}

func (i *importer) cidr(n *yaml.Node) netip.Prefix {
	prefix, err := netip.ParsePrefix(i.text(n))
	switch {
	case err != nil, prefix.Addr().Is4In6():
		i.fail(n.Line, "%.80q is not a CIDR: write one such as 10.0.0.0/24, 10.0.0.5/32 or 2001:db8::/32", n.Value)
	case prefix != prefix.Masked():
		i.fail(n.Line, "%s has host bits set: write %s for the network, or %s/%d for the one address", prefix, prefix.Masked(), prefix.Addr(), prefix.Addr().BitLen())
	}
	return prefix
}

// service is what one rule can say about ports.
type service struct {
	protocols []string
	ports     portset.Set
	directDNS bool
}

func (i *importer) services(line int, entries []*yaml.Node) (list []service) {
	tcp, udp := &service{protocols: []string{"tcp"}}, &service{protocols: []string{"udp"}}
	if entries == nil {
		i.noteAt(line, `a rule with no "ports" becomes all of TCP and UDP: Kubernetes leaves ICMP undefined, and postern carries no SCTP`)
		tcp.ports, udp.ports = portset.Set{{Low: 1, High: math.MaxUint16}}, portset.Set{{Low: 1, High: math.MaxUint16}}
	}
	for _, n := range entries {
		fields := i.fields(n, "protocol", "port", "endPort")
		protocol := strings.ToUpper(cmp.Or(i.text(fields["protocol"]), "TCP"))
		s := map[string]*service{"TCP": tcp, "UDP": udp}[protocol]
		if protocol == "SCTP" {
			i.noteAt(n.Line, "left out a port: postern carries no SCTP")
		} else if s == nil {
			i.fail(n.Line, "%.80q is not a protocol: write TCP, UDP or SCTP", protocol)
		} else if ports, ok := i.portRange(n.Line, fields); ok {
			s.ports, s.directDNS = append(s.ports, ports), s.directDNS || ports == outline.PortRange{Low: dnsPort, High: dnsPort}
		}
	}
	for _, s := range []*service{tcp, udp} {
		s.ports = portset.Merged(s.ports)
		if !s.directDNS && s.ports.Intersect(portset.Of(dnsPort)) != nil {
			i.noteAt(line, "port 53 stays with postern's resolver, since the rule does not list it by itself: direct_dns = true would let it out")
		}
		if len(list) > 0 && slices.Equal(tcp.ports, s.ports) && tcp.directDNS == s.directDNS {
			list[0].protocols = []string{"tcp", "udp"}
		} else if s.ports != nil {
			list = append(list, *s)
		}
	}
	return list
}

func (i *importer) portRange(line int, fields map[string]*yaml.Node) (outline.PortRange, bool) {
	port, end := fields["port"], fields["endPort"]
	switch {
	case port == nil && end != nil:
		i.fail(line, "endPort needs a port: add the first port of the range")
	case port == nil:
		return outline.PortRange{Low: 1, High: math.MaxUint16}, true
	case port.ShortTag() == "!!str" && strings.Trim(i.text(port), "0123456789-") != "":
		i.noteAt(line, "left out the named port %.80q: only the pods know its number", port.Value)
	default:
		low, high := i.number(port, math.MaxUint16), i.number(cmp.Or(end, port), math.MaxUint16)
		if high < low {
			i.fail(line, "endPort %d is below port %d: swap them", high, low)
		}
		return outline.PortRange{Low: uint16(low), High: uint16(high)}, true
	}
	return outline.PortRange{}, false
}
