//go:build linux && kubernetes

package kubernetes

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"
)

// No network plug-in runs in the lab, so this file reads the stored
// NetworkPolicies as the API defines them. A field that it does not model fails the test.

type policySpec struct {
	PodSelector     selector
	PolicyTypes     []string
	Ingress, Egress []policyRule
}

type policyRule struct {
	From, To []peer
	Ports    []port
}

type peer struct{ NamespaceSelector, PodSelector *selector }

type selector struct{ MatchLabels map[string]string }

func (s *selector) matches(labels map[string]string) bool {
	if s == nil {
		return true
	}
	for key, value := range s.MatchLabels {
		if got, ok := labels[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// matches takes an end with no namespace to be outside the cluster.
func (p peer) matches(home string, end metadata) bool {
	return end.Namespace != "" && (p.NamespaceSelector != nil || end.Namespace == home) &&
		p.NamespaceSelector.matches(map[string]string{"kubernetes.io/metadata.name": end.Namespace}) && p.PodSelector.matches(end.Labels)
}

// policies holds the NetworkPolicies of each namespace.
type policies map[string][]policySpec

func (ps policies) admit(direction string, own, other metadata, at port) bool {
	isolated := false
	for _, spec := range ps[own.Namespace] {
		if !slices.Contains(spec.PolicyTypes, direction) || !spec.PodSelector.matches(own.Labels) {
			continue
		}
		isolated = true
		for _, rule := range map[string][]policyRule{"Ingress": spec.Ingress, "Egress": spec.Egress}[direction] {
			peers := slices.Concat(rule.From, rule.To)
			if (len(peers) == 0 || slices.ContainsFunc(peers, func(p peer) bool { return p.matches(own.Namespace, other) })) &&
				(len(rule.Ports) == 0 || slices.Contains(rule.Ports, at) || slices.Contains(rule.Ports, port{Protocol: at.Protocol})) {
				return true
			}
		}
	}
	return !isolated
}

// open lists every port that one end may reach at the other.
func (ps policies) open(from, to metadata) map[port]bool {
	found := map[port]bool{}
	for _, protocol := range []string{"TCP", "UDP", "SCTP"} {
		for number := 1; number < 1<<16; number++ {
			if at := (port{protocol, number}); ps.admit("Egress", from, to, at) && ps.admit("Ingress", to, from, at) {
				found[at] = true
			}
		}
	}
	return found
}

func testNetworkPolicies(t *testing.T, c *cluster, agent pod) {
	replica, served := c.replicas[0].pod, only[endpointSlice](t, c, "postern", "endpointslices").Ports
	stored := policies{}
	for _, namespace := range []string{agent.Metadata.Namespace, replica.Metadata.Namespace} {
		for _, policy := range list[networkPolicy](t, c, namespace, "networkpolicies") {
			var spec policySpec
			decoder := json.NewDecoder(bytes.NewReader(policy.Spec))
			decoder.DisallowUnknownFields()
			check(t, decoder.Decode(&spec))
			stored[namespace] = append(stored[namespace], spec)
		}
	}
	ends := map[string]metadata{
		"an agent":                 agent.Metadata,
		"an agent with no label":   {Namespace: agent.Metadata.Namespace},
		"an agent named postern":   {Namespace: agent.Metadata.Namespace, Labels: replica.Metadata.Labels},
		"a replica":                replica.Metadata,
		"a replica's neighbour":    {Namespace: replica.Metadata.Namespace},
		"a stranger named postern": {Namespace: "default", Labels: replica.Metadata.Labels},
		"the cluster's DNS":        {Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}},
		"monitoring":               {Namespace: "monitoring"},
		"the internet":             {},
	}
	for fromName, from := range ends {
		for toName, to := range ends {
			fromAgent, toAgent := from.Namespace == agent.Metadata.Namespace, to.Namespace == agent.Metadata.Namespace
			want := map[port]bool{}
			switch {
			case fromAgent && toName == "a replica":
				for _, at := range served {
					want[at] = true
				}
			case fromName == "monitoring" && toName == "a replica":
				want[port{"TCP", replica.port(t, "metrics")}] = true
			case !fromAgent && !toAgent && toName != "a replica":
				continue
			}
			if got := stored.open(from, to); !maps.Equal(got, want) {
				t.Errorf("from %s to %s, %d ports are open, want exactly %v", fromName, toName, len(got), slices.Collect(maps.Keys(want)))
			}
		}
	}
	if !stored.open(replica.Metadata, metadata{})[port{"TCP", 443}] {
		t.Error("a replica cannot reach the internet")
	}
}
