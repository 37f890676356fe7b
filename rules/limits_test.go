package rules

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"postern/internal/lang/budget"
)

func limitsFixture(t *testing.T) *Policy {
	p, err := Load(Input{Paths: []string{"testdata/v1-limits.hcl"}})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestFlowCountsAgainstEveryRuleThatAdmitsIt(t *testing.T) {
	p, public, lab := limitsFixture(t), netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("10.10.11.5")
	upload := Name{"upload.example.com"}
	for f, want := range map[Flow]string{
		{Name: upload, Address: public, Port: 443, Protocol: TCP}:                  "limits allow.uploads.limits allow.uploads.limits.burst",
		{Name: upload, Address: public, Port: 22, Protocol: TCP}:                   "limits",
		{Name: Name{"www.example.com"}, Address: public, Port: 443, Protocol: TCP}: "limits",
		{Name: upload}: "limits allow.uploads.limits allow.uploads.limits.burst",
		{Source: netip.MustParseAddr("10.77.0.3"), Address: lab, Protocol: ICMP}:  "limits limits.builders allow.lab.limits",
		{Source: netip.MustParseAddr("10.77.0.33"), Address: lab, Protocol: ICMP}: "limits allow.lab.limits",
	} {
		var names []string
		for _, l := range p.AppendLimits(nil, f) {
			names = append(names, l.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%v: got %q, want %q", f, got, want)
		}
	}
	want := budget.Limit{Name: "limits", Most: [...]int64{50_000_000, 600, 300, 64, 200}, Window: time.Hour, Kill: true}
	if got := *p.AppendLimits(nil, Flow{})[0]; got != want || p.Tooling().MaxCost != 20 {
		t.Errorf("got %v and a cost of %d", got, p.Tooling().MaxCost)
	}
	if got, on := p.Tunnelling(); !on || got != (budget.Tunnelling{MaxBytes: 2000, Window: time.Hour}) || p.DecideTunnelling(netip.Addr{}).Verdict != Kill {
		t.Errorf("tunnelling: %v", got)
	}
}

func TestLimitsThatWouldDoNothingAreRefused(t *testing.T) {
	for source, want := range map[string]string{
		`limits { window = "1h" }`:                                           "sets no limit",
		`limits { bytes_out = 0 }`:                                           "not a usable size",
		`limits { distinct_names = 100001 }`:                                 "from 1 to 100000",
		"limits {\nopen_flows = 1\nwindow = \"1h\"\n}":                       "has neither",
		"limits {\nbytes_out = 1\nwindow = 60\n}":                            "not a usable window",
		"limits {\ncost = 1\non_exceeded = \"kill\"\n}":                      "a block of its own",
		"limits { cost = 1 }\nlimits { open_flows = 1 }":                     "a second limits block",
		"deny \"a\" {\ndomains = [\"*\"]\nlimits { open_flows = 1 }\n}":      "only an allow rule",
		"allow \"a\" {\ndomains = [\"*\"]\nlimits { cost = 1 }\n}":           `unknown attribute "cost"`,
		"allow \"a\" {\ncidrs = [\"::1\"]\nlimits { distinct_names = 1 }\n}": "admits no names",
		"dns {\ntunnelling { action = \"warn\" }\n}":                         "use one of deny, kill, off",
	} {
		if _, err := load(t, source, Input{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", source, err, want)
		}
	}
}

func TestChosenLabelsAreThoseBelowTheDomainThatSeesThem(t *testing.T) {
	p := mustLoad(t, `
		allow "all" { domains = ["*", "*.co.uk", "*.a.example.org", "*.b.a.example.org", "exact.example.net", "*.test"] }
		dns {
		  zone "10.in-addr.arpa" { upstreams = ["10.0.0.2"] }
		}`, Input{})
	for name, want := range map[string]string{
		"x.y.example.com":       "x.y example.com",
		"example.com":           " example.com",
		"x.example.co.uk":       "x example.co.uk",
		"x.y.github.io":         "x.y github.io",
		"x.b.a.example.org":     "x.b a.example.org",
		"exact.example.net":     " exact.example.net",
		"x.test":                "x test",
		"5.0.0.10.in-addr.arpa": "5.0.0 10.in-addr.arpa",
	} {
		if labels, domain := p.ChosenLabels(Flow{Name: Name{name}}); labels+" "+domain != want {
			t.Errorf("%s: got %q under %q, want %q", name, labels, domain, want)
		}
	}
}
