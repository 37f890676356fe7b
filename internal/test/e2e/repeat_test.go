package e2e

import (
	"testing"

	"github.com/miekg/dns"
)

// The resolver keeps its packed replies for a second, and none of these may notice.
func TestRepeatedLookupsAreRecordedChargedAndReloaded(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2", "b.test. A 10.10.0.9")
	const web = `allow "web" { domains = ["a.test", "b.test"] }` + "\n"
	in := l.enter(l.policy(web), "--control="+l.base+"/control")
	for range 20 {
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		in.resolves("b.test", dns.TypeA, "NOERROR 203.0.113.2")
	}
	l.policy(web + `deny "moved" { cidrs = ["203.0.113.1"] }`)
	l.ctl("reload").exits(0)
	in.resolves("a.test", dns.TypeA, "NXDOMAIN")

	l.policy(web + `limits { bytes_out = "30B" }`) // five lookups of six bytes
	l.ctl("reload").exits(0)
	for range 5 {
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
	}
	in.resolves("a.test", dns.TypeA, "NXDOMAIN")
	in.leave().exits(0)
	equal(t, "allowed lookups in the log", l.count("kind=dns verdict=allow name=a.test"), 20+1+5)
	equal(t, "withheld addresses in the log", l.count("kind=dns verdict=deny address=10.10.0.9"), 20)
}
