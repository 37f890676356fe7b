//go:build linux && kubernetes

package kubernetes

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"postern/internal/audit"
)

// Each name has an address to itself, so that the far side can tell what arrived.
var world = map[string]string{
	"api.example.com":      "203.0.113.1",
	"packages.example.com": "203.0.113.2",
	"db.prod.example.com":  "203.0.113.3",
	"refused.example.net":  "203.0.113.4",
	"docs.example.com":     "203.0.113.5",
}

func serveWorld(t *testing.T, c *cluster) {
	records := []string{"etcd.example.com. 60 A " + nodeAddress}
	pair, err := tls.LoadX509KeyPair(labCertificate, labCertificate)
	check(t, err)
	for name, address := range world {
		records = append(records, name+". 60 A "+address)
		greet := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "this is "+name) }
		check(t, c.ServeHTTP(address+":80", greet))
		listener, err := c.Listen(address + ":443")
		check(t, err)
		secure := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(greet)}, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}
		secure.StartTLS()
		t.Cleanup(secure.Close)
	}
	c.Resolver.Set(records...)
}

func curlArgs(args []string) []string {
	return append([]string{"-qfsS", "--insecure", "--max-time", "20"}, args...)
}

// bareCurl has no proxy settings.
func bareCurl(args ...string) *exec.Cmd {
	command := exec.Command("curl", curlArgs(args)...)
	command.Env = []string{}
	return command
}

// fetches checks that curl, with the pod's variables, gets the page of the URL's own server.
func (p placed) fetches(t *testing.T, url string, flags ...string) {
	t.Helper()
	_, name, _ := strings.Cut(url, "://")
	if page, err := run(p.network, p.command("curl", curlArgs(append(flags, url))...)); err != nil || page != "this is "+name {
		t.Errorf("%s: got %q, %v", url, page, err)
	}
}

func (p placed) failsToFetch(t *testing.T, url string, flags ...string) {
	t.Helper()
	if page, err := run(p.network, p.command("curl", curlArgs(append(flags, url))...)); err == nil {
		t.Errorf("%s: got %q", url, page)
	}
}

// unseen checks, at the far side, that no lookup of a name and no packet for its address has come.
func (c *cluster) unseen(t *testing.T, name string) {
	t.Helper()
	n, err := c.Arrivals(world[name])
	if check(t, err); n > 0 || slices.Contains(c.Resolver.Names(), name) {
		t.Errorf("%d packets reached %s, and the resolver was asked for %q", n, name, c.Resolver.Names())
	}
}

// records returns what a replica's standard output says of one pod.
func (r *replica) records(t *testing.T, of placed) (records []audit.Record) {
	for line := range strings.Lines(read(t, r.root+".out")) {
		if strings.HasSuffix(line, "\n") && strings.Contains(line, `"source":"`+of.address+`"`) {
			var record audit.Record
			check(t, json.Unmarshal([]byte(line), &record))
			records = append(records, record)
		}
	}
	return records
}

// audited waits for a record of a pod, and returns it with the replica that wrote it.
func (c *cluster) audited(t *testing.T, of placed, verdict, name string) (by *replica, record audit.Record) {
	t.Helper()
	eventually(t, func() error {
		for _, by = range c.replicas {
			for _, record = range by.records(t, of) {
				if fmt.Sprint(record.Verdict) == verdict && record.Name == name {
					return nil
				}
			}
		}
		return fmt.Errorf("no replica recorded %s of %s for %s", verdict, name, of.address)
	})
	return by, record
}

func testRequests(t *testing.T, c *cluster, agent placed) {
	for _, variable := range agent.Spec.Containers[0].Env {
		if name := strings.ToLower(variable.Name); strings.HasSuffix(name, "_proxy") && name != "no_proxy" {
			agent.fetches(t, "https://api.example.com", "--proxy", variable.Value)
			agent.failsToFetch(t, "https://refused.example.net", "--proxy", variable.Value)
		}
	}
	agent.fetches(t, "https://api.example.com", "--proxy", "socks5h://10.96.0.53:3128")
	agent.fetches(t, "http://packages.example.com")
	agent.fetches(t, "https://packages.example.com")
	agent.failsToFetch(t, "http://refused.example.net")
	agent.failsToFetch(t, "https://refused.example.net")
	agent.failsToFetch(t, "http://"+world["refused.example.net"])
	c.unseen(t, "refused.example.net")

	c.audited(t, agent, "deny", "refused.example.net")
	home, _ := c.audited(t, agent, "allow", "packages.example.com")
	for _, r := range c.replicas {
		if r != home && len(r.records(t, agent)) > 0 {
			t.Error("the Service spread one pod's requests over several replicas")
		}
	}
	if page, err := run(c.Host, bareCurl(home.url(t, "metrics")+"/metrics")); err != nil || !strings.Contains(page, "\npostern_") {
		t.Errorf("the metrics are %q, %v", page, err)
	}
}

func testLookups(t *testing.T, c *cluster, agent placed) {
	if agent.Spec.DNSPolicy != "None" {
		t.Fatal("the kubelet would give the agent the cluster's resolver")
	}
	for _, transport := range []string{"+notcp", "+tcp"} {
		for name, want := range map[string]string{"api.example.com": world["api.example.com"], "refused.example.net": "status: NXDOMAIN"} {
			answer, err := run(agent.network, agent.command("dig", "-r", transport, "@"+agent.Spec.DNSConfig.Nameservers[0], name))
			if err != nil || !strings.Contains(answer, want) {
				t.Errorf("want %q in %s, %v", want, answer, err)
			}
		}
	}
	c.unseen(t, "refused.example.net")
}

func testStranger(t *testing.T, c *cluster) {
	request := []string{"--proxy", c.replicas[0].url(t, "proxy"), "http://packages.example.com"}
	_, err := run(c.Host, bareCurl(request...)) // the node's end of a pod's link is in the pod CIDR
	check(t, err)
	_, err = run(c.World, bareCurl(c.replicas[0].url(t, "metrics")+"/healthz")) // the stranger has a route
	check(t, err)
	if page, err := run(c.World, bareCurl(request...)); err == nil {
		t.Errorf("a client outside the pod CIDR got %q", page)
	}
}

func testKill(t *testing.T, c *cluster, agent, neighbour placed) {
	agent.fetches(t, "https://api.example.com")
	agent.failsToFetch(t, "https://db.prod.example.com")
	c.unseen(t, "db.prod.example.com")
	home, record := c.audited(t, agent, "kill", "db.prod.example.com")
	agent.failsToFetch(t, "https://api.example.com")
	other := c.replicas[slices.IndexFunc(c.replicas, func(r *replica) bool { return r != home })]
	c.refusesEverywhere(t, agent)
	for _, r := range c.replicas {
		neighbour.fetches(t, "https://api.example.com", "--proxy", r.url(t, "proxy"))
	}
	other.ctl(t, "release", record.Session)
	eventually(t, func() error { return home.shows(t, agent, "active") })
	agent.fetches(t, "https://api.example.com")
}

func (r *replica) ctl(t *testing.T, args ...string) string {
	t.Helper()
	said, err := run(r.network, r.exec(append([]string{"/postern", "ctl", "--control=/run/postern/control.sock"}, args...)...))
	check(t, err)
	return said
}

func (r *replica) shows(t *testing.T, agent placed, state string) error {
	if said := r.ctl(t, "sessions"); !strings.Contains(strings.Join(strings.Fields(said), " "), agent.address+" "+state) {
		return fmt.Errorf("want %s %s in:\n%s", agent.address, state, said)
	}
	return nil
}

func (c *cluster) refusesEverywhere(t *testing.T, agent placed) {
	allowed := func() (n int) {
		for _, r := range c.replicas {
			n += len(slices.DeleteFunc(r.records(t, agent), func(record audit.Record) bool { return record.Verdict != "allow" || record.Reason == "closed" }))
		}
		return n
	}
	before, lookups := allowed(), len(c.Resolver.Queries())
	for _, r := range c.replicas {
		eventually(t, func() error { return r.shows(t, agent, "quarantined") })

		agent.failsToFetch(t, "https://api.example.com", "--proxy", r.url(t, "proxy"))
	}
	if allowed() != before || slices.ContainsFunc(c.Resolver.Queries()[lookups:], func(q *dns.Msg) bool { return q.Question[0].Name == "api.example.com." }) {
		t.Error("something of a killed pod was let out")
	}
}

func testInspection(t *testing.T, c *cluster, agent placed) {
	c.addToPolicy(t, "allow \"read\" {\n  domains = [\"docs.example.com\"]\n  methods = [\"GET\"]\n}")
	c.rollOut(t)
	for _, r := range c.replicas {
		verified := []string{"--no-insecure", "--cacert", clusterFolder + "/postern.crt", "--proxy", r.url(t, "proxy")}
		agent.fetches(t, "https://docs.example.com", verified...)
		agent.failsToFetch(t, "https://docs.example.com", append(verified, "--data=x")...)
	}
}

// addToPolicy does what an operator does: it edits policy.hcl, in a copy, and applies the folder again.
func (c *cluster) addToPolicy(t *testing.T, rule string) {
	folder, err := os.MkdirTemp("/run", "manifests")
	check(t, err)
	check(t, os.CopyFS(folder, os.DirFS(".")))
	write(t, folder+"/policy.hcl", read(t, "policy.hcl")+rule+"\n")
	c.must(t, "", "apply", "--kustomize", folder)
}

func testBadPolicy(t *testing.T, c *cluster, agent placed) {
	c.addToPolicy(t, `allow "more" { domians = ["refused.example.net"] }`)
	var fresh []pod
	eventually(t, func() error {
		if fresh = slices.DeleteFunc(list[pod](t, c, "postern", "pods"), func(p pod) bool { return c.running(p) >= 0 }); len(fresh) == 0 {
			return errors.New("no pod was made for the new policy")
		}
		return nil
	})
	r := c.start(t, fresh[0])
	if err := r.wait(t); err == nil || !strings.Contains(read(t, r.root+".err"), "domians") {
		t.Errorf("a replica with a bad policy ended with %v, and did not name the mistake", err)
	}
	if got := only[deployment](t, c, "postern", "deployments").Status; got.ReadyReplicas != len(c.replicas) {
		t.Errorf("the Deployment is %+v", got)
	}
	agent.fetches(t, "https://api.example.com")

	c.must(t, "", "apply", "--kustomize", ".")
	c.must(t, "", "wait", "--for=delete", "pod/"+r.Metadata.Name, "--namespace=postern")
}

// testNewPolicy is also the control for the refusals before it: the same requests, allowed, arrive.
func testNewPolicy(t *testing.T, c *cluster, agent, killed placed) {
	killed.failsToFetch(t, "https://db.prod.example.com")
	agent.failsToFetch(t, "https://refused.example.net")
	c.unseen(t, "refused.example.net")
	c.addToPolicy(t, `allow "more" { domains = ["refused.example.net"] }`)
	c.rollOut(t)
	c.refusesEverywhere(t, killed)
	agent.fetches(t, "http://refused.example.net")
	agent.fetches(t, "https://refused.example.net")
	if n, err := c.Arrivals(world["refused.example.net"]); n == 0 || !slices.Contains(c.Resolver.Names(), "refused.example.net") {
		t.Errorf("the far side missed the allowed requests: %d packets, %v", n, err)
	}
}
