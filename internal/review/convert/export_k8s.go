package convert

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"regexp"

	"postern/internal/lang/portset"

	"go.yaml.in/yaml/v3"
)

type manifest struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name string }
	Spec       struct {
		PodSelector struct {
			MatchLabels map[string]string `yaml:"matchLabels,omitempty"`
		} `yaml:"podSelector"`
		PolicyTypes []string `yaml:"policyTypes"`
		Egress      []egressRule
	}
}

// egressRule must have both its lists, since an empty one means everything.
type egressRule struct {
	To    []egressPeer
	Ports []egressPort
}

type egressPeer struct {
	IPBlock ipBlock `yaml:"ipBlock"`
}

type ipBlock struct {
	CIDR   netip.Prefix
	Except []netip.Prefix `yaml:",omitempty"`
}

type egressPort struct {
	Protocol string
	Port     uint16
	EndPort  uint16 `yaml:"endPort,omitempty"`
}

func (e *exporter) kubernetes(grants []grant) ([]byte, error) {
	m := manifest{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"}
	m.Metadata.Name, m.Spec.PolicyTypes, m.Spec.PodSelector.MatchLabels = cmp.Or(e.Name, "postern"), []string{"Egress"}, e.Pods
	if !regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$`).MatchString(m.Metadata.Name) {
		return nil, fmt.Errorf("--name %q is not a name in Kubernetes: use lower-case letters, digits, hyphens and dots", e.Name)
	}
	if len(e.Pods) == 0 {
		e.note("this selects every pod of its namespace, and adds to what other NetworkPolicies allow: narrow it with --pods LABEL=VALUE")
	}
	entries := 0
	for _, g := range grants {
		if g.icmp != nil {
			e.note("allow %q: left out ICMP, which a NetworkPolicy cannot name", g.rule.Name)
		}
		rule := egressRule{egressPeers(g), append(egressPorts("TCP", g.tcp), egressPorts("UDP", g.udp)...)}
		if rule.To != nil && len(rule.Ports) > 0 {
			m.Spec.Egress = append(m.Spec.Egress, rule)
		}
		entries += len(rule.To) + len(rule.Ports)
		if entries > maxValues {
			return nil, errTooIntricate
		}
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := cmp.Or(encoder.Encode(m), encoder.Close())
	return text.Bytes(), err
}

// egressPeers keeps the CIDRs as they were written, with what is gone from each as its exceptions.
func egressPeers(g grant) (peers []egressPeer) {
	gone := without(setOf(g.rule.CIDRs), g.destinations)
	holes := gone.Prefixes()
	for _, cidr := range g.rule.CIDRs {
		if !gone.ContainsPrefix(cidr) {
			peers = append(peers, egressPeer{ipBlock{cidr, inside(holes, cidr)}})
		}
	}
	return peers
}

// egressPorts gives port 53 an entry of its own, which is how an import knows that it is meant.
func egressPorts(protocol string, set portset.Set) (ports []egressPort) {
	for _, r := range append(set.Intersect(portset.Of(dnsPort)), set.Without(portset.Of(0, dnsPort))...) {
		port := egressPort{Protocol: protocol, Port: r.Low}
		if r.High > r.Low {
			port.EndPort = r.High
		}
		ports = append(ports, port)
	}
	return ports
}
