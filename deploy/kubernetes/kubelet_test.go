//go:build linux && kubernetes

package kubernetes

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// This file stands in for the scheduler and the kubelet.

// rollOut starts and stops pods as the controllers ask, until the Deployment is
// complete and kube-proxy leads to its replicas alone.
func (c *cluster) rollOut(t *testing.T) {
	var stopped []*replica
	eventually(t, func() error {
		d, pods := only[deployment](t, c, "postern", "deployments"), list[pod](t, c, "postern", "pods")
		for _, p := range pods {
			switch i := c.running(p); {
			case i < 0 && p.Metadata.DeletionTimestamp == "":
				r := c.start(t, p)
				c.markReady(t, r)
				c.replicas = append(c.replicas, r)
			case i >= 0 && p.Metadata.DeletionTimestamp != "":
				c.stop(t, c.replicas[i])
				stopped = append(stopped, c.replicas[i])
				c.replicas = slices.Delete(c.replicas, i, i+1)
			}
		}
		if n := d.Spec.Replicas; d.Status != (deploymentStatus{d.Metadata.Generation, n, n, n}) || len(c.replicas) != n {
			return fmt.Errorf("with %d pods, the Deployment is %+v", len(pods), d)
		}
		return nil
	})
	eventually(t, func() error {
		rules, err := run(c.Host, exec.Command("env", toolPath, "iptables-save", "-t", "nat"))
		check(t, err)
		for _, r := range slices.Concat(c.replicas, stopped) {
			if want := slices.Contains(c.replicas, r); strings.Contains(rules, "--to-destination "+r.address+":") != want {
				return fmt.Errorf("want %s behind the Service: %t, but kube-proxy made:\n%s", r.address, want, rules)
			}
		}
		return nil
	})
}

// running returns the index of a pod's replica, or -1.
func (c *cluster) running(p pod) int {
	return slices.IndexFunc(c.replicas, func(r *replica) bool { return r.Metadata.Name == p.Metadata.Name })
}

// markReady tells the API server that a replica runs, once its probes answer.
func (c *cluster) markReady(t *testing.T, r *replica) {
	for _, p := range []probe{r.Spec.Containers[0].LivenessProbe, r.Spec.Containers[0].ReadinessProbe} {
		eventually(t, func() error {
			if len(r.exited) > 0 {
				t.Fatalf("%s ended: %v", r.Metadata.Name, <-r.exited)
			}
			_, err := run(c.Host, bareCurl(r.url(t, p.HTTPGet.Port)+p.HTTPGet.Path))
			return err
		})
	}
	c.must(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": %q}, "target": {"name": %q}}`, r.Metadata.Name, nodeName),
		"create", "--namespace=postern", "--filename=-")
	c.must(t, "", "patch", "pod", r.Metadata.Name, "--namespace=postern", "--subresource=status", fmt.Sprintf(
		`--patch={"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}], "conditions": [{"type": "Ready", "status": "True"}]}}`, r.address))
}

func (c *cluster) stop(t *testing.T, r *replica) {
	check(t, r.process.Process.Signal(syscall.SIGTERM))
	check(t, r.wait(t))
	c.must(t, "", "delete", "pod", r.Metadata.Name, "--namespace=postern", "--force")
}

// wait allows the time that a pod has to stop by default.
func (r *replica) wait(t *testing.T) (err error) {
	select {
	case err = <-r.exited:
	case <-time.After(30 * time.Second):
		t.Fatalf("%s still runs", r.Metadata.Name)
	}
	return err
}
