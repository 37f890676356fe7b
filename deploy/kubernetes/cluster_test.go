//go:build linux && kubernetes

package kubernetes

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
	"postern/internal/test/pki"
)

const (
	clusterFolder  = "/run/cluster"
	kubeconfig     = "--kubeconfig=" + clusterFolder + "/kubeconfig"
	labCertificate = clusterFolder + "/lab.pem"
	toolPath       = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
	nodeName       = "node"
	nodeAddress    = "192.0.2.2"
	podCIDR        = "10.244.0.0/16"
	serviceCIDR    = "10.96.0.0/12"
)

// cluster is a control plane and kube-proxy on the lab's host, which is its one node.
type cluster struct {
	*testlab.Lab
	// links counts the pod networks so far.
	links    int
	replicas []*replica
}

func newCluster(t *testing.T) *cluster {
	lab, err := testlab.New()
	check(t, err)
	t.Cleanup(lab.Close)
	c := &cluster{Lab: lab}
	writeCredentials(t)

	c.daemon(t, "etcd", "--data-dir=etcd", "--listen-client-urls=http://127.0.0.1:2379",
		"--advertise-client-urls=http://127.0.0.1:2379", "--listen-peer-urls=http://127.0.0.1:2380")
	write(t, labCertificate, pki.SelfSigned(append(slices.Collect(maps.Keys(world)), "etcd.example.com", nodeAddress)...))
	write(t, clusterFolder+"/lab.crt", pki.Certificate(read(t, labCertificate)))
	c.daemon(t, "etcd", "--data-dir=shared", "--listen-client-urls=https://"+nodeAddress+":2379", "--advertise-client-urls=https://"+nodeAddress+":2379",
		"--listen-peer-urls=http://127.0.0.1:2381", "--client-cert-auth", "--trusted-ca-file=lab.crt", "--cert-file=lab.pem", "--key-file=lab.pem")
	c.daemon(t, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=.", "--token-auth-file=tokens",
		"--bind-address=127.0.0.1", "--advertise-address="+nodeAddress, "--service-cluster-ip-range="+serviceCIDR,
		"--service-account-issuer=https://cluster.example.com", "--service-account-key-file=key", "--service-account-signing-key-file=key")
	eventually(t, func() error {
		_, err := c.kubectl("", "get", "--raw=/readyz")
		return err
	})
	c.must(t, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "`+nodeName+`"},
		"status": {"addresses": [{"type": "InternalIP", "address": "`+nodeAddress+`"}]}}`, "create", "--filename=-")
	c.daemon(t, "kube-controller-manager", kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--controllers=deployment,replicaset,endpointslice,serviceaccount,disruption")
	// The zeros keep kube-proxy from tuning the kernel, which the lab shares with the machine.
	c.daemon(t, "kube-proxy", kubeconfig, "--hostname-override="+nodeName, "--proxy-mode=iptables", "--cluster-cidr="+podCIDR,
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0")

	check(t, c.Host.Do(func() error { return netns.Set("ipv4/ip_forward=1") }))
	_, err = run(c.World, exec.Command("ip", "route", "add", podCIDR, "via", nodeAddress))
	check(t, err)
	return c
}

func writeCredentials(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	encoded, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	write(t, clusterFolder+"/key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded})))
	token := rand.Text()
	write(t, clusterFolder+"/tokens", token+",admin,admin,system:masters\n")
	write(t, clusterFolder+"/kubeconfig", fmt.Sprintf(`
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}]
users: [{name: admin, user: {token: %s}}]
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
current-context: lab
`, token))
}

// tool prepares a program with none of the user's settings, such as those of a real cluster.
func tool(name string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(os.Getenv("POSTERN_KUBERNETES_TOOLS"), name), args...)
	command.Env = []string{"HOME=" + clusterFolder, toolPath}
	return command
}

// daemon runs a tool until the test ends, and shows the end of its log if the test failed.
func (c *cluster) daemon(t *testing.T, name string, args ...string) {
	log, err := os.Create(filepath.Join(clusterFolder, name+".log"))
	check(t, err)
	defer log.Close()
	command := tool(name, args...)
	command.Dir, command.Stdout, command.Stderr = clusterFolder, log, log
	check(t, c.Host.Do(command.Start))
	t.Cleanup(func() {
		_, _ = command.Process.Kill(), command.Wait()
		if text := read(t, log.Name()); t.Failed() {
			t.Logf("%s:\n%s", name, text[max(0, len(text)-1500):])
		}
	})
}

func (c *cluster) kubectl(stdin string, args ...string) (string, error) {
	command := tool("kubectl", append([]string{kubeconfig, "--request-timeout=" + patience.String()}, args...)...)
	command.Stdin = strings.NewReader(stdin)
	return run(c.Host, command)
}

func (c *cluster) must(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	output, err := c.kubectl(stdin, args...)
	check(t, err)
	return output
}

// apply takes a warning for an error: pod security only warns of a Deployment, and refuses its pods later.
func (c *cluster) apply(manifest string, flags ...string) error {
	_, err := c.kubectl(manifest, append([]string{"apply", "--validate=strict", "--warnings-as-errors", "--filename=-"}, flags...)...)
	return err
}

// list returns the stored objects of one kind in a namespace.
func list[T any](t *testing.T, c *cluster, namespace, kind string) []T {
	t.Helper()
	var found struct{ Items []T }
	check(t, json.Unmarshal([]byte(c.must(t, "", "get", kind, "--namespace="+namespace, "--output=json")), &found))
	return found.Items
}

// only is list for a kind of which there must be exactly one.
func only[T any](t *testing.T, c *cluster, namespace, kind string) T {
	t.Helper()
	found := list[T](t, c, namespace, kind)
	if len(found) != 1 {
		t.Fatalf("the namespace %s has %d of the kind %s", namespace, len(found), kind)
	}
	return found[0]
}
