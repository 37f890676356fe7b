package e2e

import (
	"strings"
	"syscall"
	"testing"
)

const learningBase = `
deny "ads" { domains = ["ads.test"] }
kill "trap" { cidrs = ["203.0.113.66"] }
`

func TestLearnedPolicyPassesItsRunAndNothingElse(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2", "seen.test. A 203.0.113.3", "evil.test. A 203.0.113.4",
		"ads.test. A 203.0.113.5", "inner.test. A 10.10.0.5")
	seen := l.web("203.0.113.1:443", "203.0.113.1:80", "203.0.113.2:8080", "203.0.113.3:80", "203.0.113.4:80", "203.0.113.9:80", "203.0.113.10:80", "10.10.0.5:80")
	const script = `curl -sS --cacert ca.pem https://a.test/1 http://b.test:8080/2 http://203.0.113.9/3
		curl -sS -x $POSTERN_PROXY http://b.test:8080/4
		getent hosts seen.test | wc -l
		curl -s http://ads.test/ http://inner.test/ http://10.10.0.5/; exit 3`
	const want = "hello a.test/1\nhello b.test:8080/2\nhello 203.0.113.9/3\nhello b.test:8080/4\n1\n"
	base := l.policy(learningBase)

	first := l.run(script, base, "--learn=learned.hcl").exits(3, "LEARNING: every public", "LEARNING ended", "Added 4 rules to learned.hcl")
	equal(t, "while learning", first.stdout.String(), want)
	l.audited("kind=dns name=a.test reason=learning", "name=a.test port=443 verdict=allow reason=learning")
	contains(t, l.read("learned.hcl"), `["203.0.113.9/32"]`, "#   10.10.0.5:80: the address is not public", "#   dns://ads.test: stopped by ads")
	l.bare(postern + " policy test learned.hcl").exits(0)

	equal(t, "under the learned policy", l.run(script, base, "--policy=learned.hcl").exits(3).stdout.String(), want)
	l.run(`curl -s http://a.test/no http://seen.test/no http://evil.test/no http://203.0.113.10/no http://203.0.113.9:81/no
		curl -sk https://203.0.113.1/no; curl -s http://203.0.113.9/control`, "--policy=learned.hcl").exits(0, "hello 203.0.113.9/control")
	equal(t, "a request that was not learned arrived", strings.Contains(seen.String(), "/no"), false)
	l.reached("203.0.113.1:443 203.0.113.9:80", "203.0.113.1:80 203.0.113.9:81 203.0.113.3 203.0.113.4 203.0.113.5 203.0.113.10 10.10.0.5")
}

func TestLearningKeepsKillRules(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("203.0.113.1:80", "203.0.113.66:80")
	l.run(`curl -s http://a.test/ http://203.0.113.66/`, "--learn=learned.hcl", l.policy(learningBase+`kill_switch {
		on_outbound_dns      = true
		on_unexpected_egress = true
	}`)).exits(122, "killed by trap", "Added 1 rule ")
	contains(t, l.read("learned.hcl"), `["a.test"]`, "#   203.0.113.66:80: stopped by trap")
	l.reached("203.0.113.1", "203.0.113.66")
}

func TestLearnedFileIsSafe(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.1:8080")
	const before = "# mine\nallow \"learned-addresses-8080\" { domains = [\"kept.test\"] }"
	l.write("rules/learned.hcl", before)
	p := l.start(l.wrap([]string{"--learn=rules/learned.hcl"}, "bash", "-c", `
		echo '# tampered' >> rules/learned.hcl; rm -f rules/learned.hcl; mv rules aside
		curl -s http://203.0.113.1:8080/; exec sleep 60`))
	p.await("hello")
	check(t, p.Process.Signal(syscall.SIGTERM))
	after := p.wait().lab.read("rules/learned.hcl")
	if !strings.HasPrefix(after, before+"\n# Learned") || strings.Contains(after, "tampered") {
		t.Errorf("the file holds:\n%s\nafter %s", after, p)
	}
	contains(t, after, `allow "learned-addresses-8080-2"`)
	l.run("curl -s http://203.0.113.1:8080/", "--learn=rules/learned.hcl").exits(0, "Added 0 rules")
	equal(t, "after a run with nothing new", l.read("rules/learned.hcl"), after)

	l.write("notes.txt", "not a policy")
	for file, message := range map[string]string{"notes.txt": "must be a policy", "missing/p.hcl": "cannot write", "rules": "name a plain file"} {
		l.run("touch started", "--learn="+file).exits(125, message)
	}
	l.bare("test ! -e started").exits(0)
	equal(t, "the file that was no policy", l.read("notes.txt"), "not a policy")

	// An editor on the host replaces the file, and the seal goes with the old one.
	p = l.start(l.wrap([]string{"--learn=new.hcl"}, "bash", "-c", "curl -s http://203.0.113.1:8080/; until test -e go; do sleep 0.02; done"))
	p.await("hello")
	l.bare("echo '# edited' > edited && mv edited new.hcl && touch go").exits(0)
	p.wait().exits(0, "new.hcl was changed during the run")
	l.bare("cat new.hcl new.hcl.new-*").exits(0, "# edited\n# Learned", "203.0.113.1/32")
}

func TestExportedRulesFilterRealPackets(t *testing.T) {
	l := newLab(t)
	l.asRoot = true
	l.write("p.hcl", `
allow "web" {
  cidrs  = ["203.0.113.0/24", "2001:db8:1::/64"]
  except = ["203.0.113.2"]
  ports  = ["50-90"]
}
deny "one" { cidrs = ["203.0.113.3", "2001:db8:1::3"] }`)
	const open, shut = "203.0.113.1:80 [2001:db8:1::1]:80", "203.0.113.1:53 203.0.113.1:91 203.0.113.2:80 203.0.113.3:80 [2001:db8:1::3]:80 10.10.0.5:80"
	l.web(strings.Fields(open + " " + shut)...)
	l.bare(`set -eo pipefail; PATH=$PATH:/usr/sbin:/sbin
		for family in iptables ip6tables; do
			`+postern+` policy export --to $family --interface eth9 p.hcl | $family-restore
			`+postern+` policy export --to $family p.hcl | $family-restore
		done
		set -f; for to in `+shut+` `+open+`; do curl -gs http://$to/ || true; done`).exits(0, "hello 203.0.113.1/", "hello [2001:db8:1::1]/")
	l.reached(open, shut)
}
