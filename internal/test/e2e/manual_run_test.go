package e2e

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// notRunnable matches a synopsis, and the examples that need a model, a browser, a cluster, another
// machine or a supervisor in a certain state. Those commands, and the self-test, have tests of their own.
var notRunnable = regexp.MustCompile(`\[flags\]|postern-agent run|postern (ctl|console|doctor --selftest|audit pull)|^kubectl| -- claude$`)

// exampleStatus holds the examples that are meant to fail, or to answer no.
var exampleStatus = map[string]int{"https://example.net": 6, "https://example.org": 6, "explain --policy lab.hcl 10.10.0.10": 1, "diff old.hcl": 1}

// Each page's examples run in order, as root of a lab that has the files and servers that they name.
func TestManualsExamplesRun(t *testing.T) {
	for _, p := range manual(t) {
		examples := slices.DeleteFunc(p.examples(), func(e example) bool { return !invocation.MatchString(e.line) || notRunnable.MatchString(e.line) })
		if len(examples) == 0 {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			s := newSegment(t)
			s.furnishForManual(p)
			for _, e := range examples {
				line := strings.NewReplacer("sudo ", "", "=... ", "=a-real-value ").Replace(e.line)
				if strings.HasPrefix(line, "postern serve") {
					server := s.start(s.command("/bin/bash", "-c", "exec "+line))
					eventually(t, func() bool { return strings.Contains(server.stderr.String(), "msg=ready") }, server.stderr.String)
					server.stop()
					continue
				}
				status := 0
				for part, other := range exampleStatus {
					if strings.Contains(line, part) {
						status = other
					}
				}
				s.bare("set -o pipefail; "+line).exits(status, e.prints...)
			}
		})
	}
}

func (s *segment) furnishForManual(p page) {
	s.ip(s.Host, "link set lab0 down", "link set lab0 name eth1", "link set eth1 up")
	s.Resolver.Set("example.com. A 203.0.113.1", "git.example.com. A 203.0.113.1")
	if p.name == "docs/inspection.md" {
		s.serveGit()
		s.bare("mkdir ../acme; mv ../origin ../acme/widgets").exits(0)
		s.write("git.hcl", p.blocks["hcl"][0])
	} else {
		s.web("203.0.113.1:443")
	}
	s.sink("10.10.11.5:22")
	check(s.t, os.CopyFS(s.path("examples"), os.DirFS(repositoryRoot+"examples")))
	check(s.t, os.MkdirAll("/run/postern", 0o755))
	s.before = func() error { // root's default folders are the lab's own
		err := unix.Mount(s.path("ca.pem"), "/etc/ssl/certs/ca-certificates.crt", "", unix.MS_BIND, "")
		for _, folder := range []string{"/var/lib", "/var/log", "/srv", "/run/postern"} {
			err = errors.Join(err, unix.Mount("tmpfs", folder, "tmpfs", 0, "mode=755"))
		}
		return err
	}
	s.write("Makefile", "build test:\n\tcurl -sS https://example.com\n")
	if p.name == "docs/rollout.md" { // its log must outlast each command's mounts
		s.write("clients.hcl", p.blocks["hcl"][0])
		s.write("logs/.keep", "")
		mounts := s.before
		s.before = func() error {
			return errors.Join(mounts(), os.Mkdir("/var/log/postern", 0o700), unix.Mount(s.path("logs"), "/var/log/postern", "", unix.MS_BIND, ""))
		}
	}
	s.write("package.json", "{}")
	s.write("old.hcl", "")
	s.write("lab.hcl", s.read("examples/lab.hcl"))
	s.write("network-policy.yaml", `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: lab},
  spec: {podSelector: {}, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 10.10.11.0/24}}], ports: [{port: 22}]}]}}`)
	if p.name == "docs/learn.md" {
		s.bare("for log in audit older; do postern run --audit $log.jsonl -- curl example.com; done").exits(6)
	}
}
