package session

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"postern/internal/judge"
	"postern/internal/lang/budget"
	"postern/rules"
)

const tunnelPolicy = `
	allow "all" { domains = ["*"] }
	dns {
	  zone "lab.internal" { upstreams = ["10.10.11.2"] }
	  zone "10.in-addr.arpa" { upstreams = ["10.10.11.2"] }
	  zone "d.f.ip6.arpa" { upstreams = ["10.10.11.2"] }
	}`

const (
	hex    = "0123456789abcdef"
	base32 = "abcdefghijklmnopqrstuvwxyz234567"
)

// chance makes up names. The traces are model-made: they imitate the shape of real lookups, and none was captured.
type chance struct{ *rand.Rand }

func (c chance) text(alphabet string, n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = alphabet[c.IntN(len(alphabet))]
	}
	return string(text)
}

func (c chance) pick(words string) string {
	list := strings.Fields(words)
	return list[c.IntN(len(list))]
}

type trace struct {
	what    string
	lookups int
	name    func(c chance, i int) string
}

func (tr trace) names() (names []rules.Name) {
	c := chance{rand.New(rand.NewPCG(1, 2))}
	for i := range tr.lookups {
		names = append(names, name(tr.name(c, i)))
	}
	return names
}

// passing counts the lookups that are allowed before the first refusal. They all fall in one window.
func passing(t *testing.T, names []rules.Name) int {
	s, _ := start(t, tunnelPolicy)
	for i, n := range names {
		if d := s.Record(s.Judge(judge.Question{Way: judge.Lookup, Name: n})); d.Verdict != rules.Allow {
			if d.Reason != rules.ReasonTunnelling {
				t.Fatal(n, d)
			}
			return i
		}
	}
	return len(names)
}

// needed finds the lowest threshold that a trace passes.
func needed(p *rules.Policy, names []rules.Name) (low int64) {
	threshold, _ := p.Tunnelling()
	for high := threshold.MaxBytes; low < high; {
		ledger, passes := budget.NewLedger(budget.Forever), true
		threshold.MaxBytes = (low + high) / 2
		for _, n := range names {
			labels, domain := p.ChosenLabels(rules.Flow{Name: n})
			passes = passes && !ledger.Spend(nil, budget.Cost{Disclosure: budget.Disclosure{Threshold: threshold, Labels: labels, Under: domain}}).Tunnelling
		}
		if passes {
			high = threshold.MaxBytes
		} else {
			low = threshold.MaxBytes + 1
		}
	}
	return low
}

func TestOrdinaryLookupsRaiseNoAlarm(t *testing.T) {
	s, _ := start(t, tunnelPolicy)
	for _, tr := range []trace{
		{"apt", 300, func(c chance, _ int) string {
			return c.pick("_http._tcp. _https._tcp. ftp. cdn.") + c.pick("deb security de.archive us.archive ports") + ".example.org"
		}},
		{"pip", 1000, func(c chance, _ int) string { return c.pick("index files download.wheels") + ".example.org" }},
		{"npm", 3000, func(c chance, _ int) string {
			return c.pick("registry registry codeload objects binaries.cdn") + ".example.com"
		}},
		{"go", 1000, func(c chance, _ int) string {
			return c.pick(fmt.Sprintf("proxy.example.org sum.example.org storage.example.com go.vanity%d.example", c.IntN(80)))
		}},
		{"100 CDN distributions", 100, func(c chance, _ int) string { return "d" + c.text(base32, 13) + ".cdn.example.net" }},
		{"150 video edges", 150, func(c chance, _ int) string {
			return fmt.Sprintf("rr%d---sn-%s.video.example.com", c.IntN(6), c.text(base32, 8))
		}},
		{"60 buckets", 60, func(c chance, _ int) string {
			return fmt.Sprintf("acme-%s-%s-%s.s3.%s.example.com", c.pick("prod staging dev"), c.pick("logs artifacts models backups"),
				c.text(hex[:10], 12), c.pick("us-east-1 eu-west-2 ap-south-1"))
		}},
		{"50 storage accounts", 50, func(c chance, _ int) string { return c.text(hex, 32) + ".blob.storage.example.com" }},
		{"1,000 numbered hosts of a zone", 1000, func(_ chance, i int) string { return fmt.Sprintf("host-%04d.lab.internal", i) }},
		{"reverse lookups of a /22", 1024, func(_ chance, i int) string { return fmt.Sprintf("%d.%d.10.10.in-addr.arpa", i%256, i/256) }},
	} {
		names := tr.names()
		if n := passing(t, names); n < len(names) {
			t.Errorf("%s: an alarm after %d lookups", tr.what, n)
		}
		if testing.Verbose() {
			t.Logf("%s: %d lookups, %d bytes under the busiest domain", tr.what, len(names), needed(s.Policy(), names))
		}
	}
}

func TestTunnelsAreStoppedWithinTheThreshold(t *testing.T) {
	labels := func(c chance, alphabet string, count, size int) (text string) {
		for range count {
			text += c.text(alphabet, size) + "."
		}
		return text
	}
	for _, tunnel := range []struct {
		trace
		bits, mostBytes int
	}{
		{trace{"long base32 labels", 100, func(c chance, _ int) string { return labels(c, base32, 3, 60) + "t.example.com" }}, 900, 2560},
		{trace{"short hex labels", 1000, func(c chance, _ int) string { return labels(c, hex, 1, 8) + "example.com" }}, 32, 2100},
		{trace{"labels of one letter", 200, func(c chance, _ int) string { return labels(c, base32, 60, 1) + "lab.internal" }}, 300, 2700},
		{trace{"labels of three digits", 200, func(c chance, _ int) string { return labels(c, hex[:10], 50, 3) + "example.com" }}, 498, 5200},
		{trace{"reverse IPv4", 5000, func(c chance, _ int) string {
			return fmt.Sprintf("%d.%d.%d.10.in-addr.arpa", c.IntN(256), c.IntN(256), c.IntN(256))
		}}, 24, 5900},
		{trace{"reverse IPv6", 500, func(c chance, _ int) string { return labels(c, hex, 30, 1) + "d.f.ip6.arpa" }}, 120, 2200},
	} {
		n := passing(t, tunnel.names())
		t.Logf("%s: %d lookups and %d bytes left", tunnel.what, n, n*tunnel.bits/8)
		if n == 0 || n*tunnel.bits/8 > tunnel.mostBytes {
			t.Errorf("%s: %d lookups left", tunnel.what, n)
		}
	}
}
