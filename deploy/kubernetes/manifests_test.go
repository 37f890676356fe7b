//go:build linux && kubernetes

package kubernetes

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

func TestManifests(t *testing.T) {
	c := newCluster(t)
	manifests, example := c.must(t, "", "kustomize", "."), read(t, "example-agent.yaml")
	check(t, c.apply(manifests))
	eventually(t, func() error { // a controller has to make the namespace's service account first
		_, err := c.kubectl("", "get", "serviceaccount", "default", "--namespace=agents")
		return err
	})
	check(t, c.apply(example))
	t.Run("BadManifestsAreRejected", func(t *testing.T) { testRejections(t, c, manifests, example) })

	authority, err := run(c.Host, exec.Command("../../bin/postern", "ca", "export", "--state", clusterFolder+"/ca"))
	check(t, err)
	write(t, clusterFolder+"/postern.crt", authority)
	c.must(t, "", "--namespace=postern", "create", "secret", "generic", "ca", "--from-file="+clusterFolder+"/ca/ca.key")
	c.must(t, "", "--namespace=postern", "create", "secret", "generic", "etcd",
		"--from-file=ca.crt="+labCertificate, "--from-file=tls.crt="+labCertificate, "--from-file=tls.key="+labCertificate)
	serveWorld(t, c)
	c.rollOut(t)
	agent := only[pod](t, c, "agents", "pods")
	t.Run("NetworkPoliciesOpenOnlyTheService", func(t *testing.T) { testNetworkPolicies(t, c, agent) })
	t.Run("OneReplicaMayBeDrained", func(t *testing.T) {
		eventually(t, func() error {
			if got := only[disruptionBudget](t, c, "postern", "poddisruptionbudgets").Status; got.CurrentHealthy != len(c.replicas) || got.DisruptionsAllowed != 1 {
				return fmt.Errorf("the disruption budget is %+v", got)
			}
			return nil
		})
	})

	t.Run("OnlyAllowedRequestsArrive", func(t *testing.T) { testRequests(t, c, c.place(t, agent)) })
	t.Run("OnlyAllowedLookupsLeave", func(t *testing.T) { testLookups(t, c, c.place(t, agent)) })
	t.Run("OnlyPodsAreServed", func(t *testing.T) { testStranger(t, c) })
	t.Run("KillQuarantinesOnePodAtEveryReplica", func(t *testing.T) { testKill(t, c, c.place(t, agent), c.place(t, agent)) })
	t.Run("BadPolicyLeavesTheOldReplicas", func(t *testing.T) { testBadPolicy(t, c, c.place(t, agent)) })
	t.Run("NewPolicyReplacesTheReplicas", func(t *testing.T) {
		testNewPolicy(t, c, c.place(t, agent), c.place(t, agent))
		t.Run("EveryReplicaInspectsWithOneCA", func(t *testing.T) { testInspection(t, c, c.place(t, agent)) }) // while those replicas last
	})
}

func testRejections(t *testing.T, c *cluster, manifests, example string) {
	example = edit(t, example, "name: agent\n", "name: another\n")
	check(t, c.apply(manifests, "--dry-run=server"))
	check(t, c.apply(example, "--dry-run=server"))
	for _, bad := range []struct{ manifest, from, to, want string }{
		{manifests, "readinessProbe:", "readynessProbe:", "unknown field"},
		{manifests, "allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", `would violate PodSecurity "restricted`},
		{example, "restartPolicy: Never", "hostNetwork: true", `forbidden: violates PodSecurity "restricted`},
		{example, "drop: [ALL]", "{drop: [ALL], add: [NET_RAW]}", `forbidden: violates PodSecurity "restricted`},
		{edit(t, example, "namespace: agents", "namespace: postern"), "runAsUser: 1000", "runAsUser: 0", `forbidden: violates PodSecurity "restricted`},
	} {
		if err := c.apply(edit(t, bad.manifest, bad.from, bad.to), "--dry-run=server"); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("with %s: got %v, want %s", bad.to, err, bad.want)
		}
	}
}
