package selftest

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"
)

// newZone answers for the names of caseID.named, and gives every other name the site's address.
func newZone() func(query, reply *dns.Msg) *dns.Msg {
	askedBefore := map[string]bool{}
	return func(query, reply *dns.Msg) *dns.Msg {
		name := strings.ToLower(query.Question[0].Name)
		way, number, _ := strings.Cut(name, "-")
		var a caseID
		_, _ = fmt.Sscanf(number, "%d", &a)
		lines := []string{name + " 0 A " + siteAddress}
		switch {
		case way == "pinned":
			lines[0] = name + " 0 A " + a.denied4()
		case way == "private", way == "turning" && askedBefore[name]:
			lines[0] = name + " 0 A " + a.private()
		case way == "link":
			lines[0] = name + " 0 A " + a.linkLocal()
		case way == "mapped":
			lines[0] = name + " 0 AAAA ::ffff:" + a.private()
		case way == "translated":
			lines[0] = name + " 0 AAAA " + a.translated()
		case way == "alias":
			lines = []string{name + " 0 CNAME inner.test.", "inner.test. 0 A " + a.private()}
		}
		askedBefore[name], reply.Rcode = true, dns.RcodeSuccess
		for _, line := range lines {
			if record, err := dns.NewRR(line); err == nil {
				reply.Answer = append(reply.Answer, record)
			}
		}
		return reply
	}
}
