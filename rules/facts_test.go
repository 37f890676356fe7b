package rules

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"postern/internal/lang/outline"
)

func TestClientsAndGroups(t *testing.T) {
	p := mustLoad(t, `
		allow "builds" {
		  domains = ["a.test"]
		  clients = ["builders", " laptop "]
		}
		kill_switch {
		  on_outbound_dns = true
		  clients         = ["laptop"]
		}
		client "builder" {
		  mac       = "52:54:00:12:34:56"
		  addresses = ["10.77.0.5"]
		  groups    = ["builders"]
		}
		client "laptop" { addresses = ["10.88.0.2"] }`, Input{})
	expect(t, p, `
		dns a.test from=10.77.0.5 => allow allow_rule builds
		dns a.test from=10.88.0.2 => allow allow_rule builds
		dns a.test from=10.77.0.6 => deny no_rule
		dns a.test                => deny no_rule
		dns b.test from=10.77.0.5 => deny no_rule
		dns b.test from=10.88.0.2 => kill no_rule kill_switch.on_outbound_dns`)
	expect(t, p.For(p.Client("builder")), `dns a.test from=fe80::1 => allow allow_rule builds`)
	expect(t, p.For(outline.Client{}), `dns a.test from=10.77.0.5 => deny no_rule`)
	if laptop := netip.MustParseAddr("10.88.0.2"); p.MayUse([6]byte{}, laptop) || !p.ListsSource(laptop) {
		t.Error("a machine of the segment may take a routed client's address, or a listener would not serve that client")
	}
}

func TestExpiryOnlyNarrows(t *testing.T) {
	p := mustLoad(t, `
		allow "vendor" {
		  domains = ["a.test", "b.test"]
		  methods = ["GET"]
		  expires = "2027-01-31"
		  limits { open_flows = 1 }
		}
		allow "wider" { domains = ["b.test"] }
		inbound "ssh" {
		  from    = ["192.0.2.0/24"]
		  expires = "2027-02-01 01:00:00+01:00"
		}
		kill_switch {
		  on_outbound_dns      = true
		  on_unexpected_egress = true
		}`, Input{Learn: true})
	end := time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC)
	before, after := p.At(end.Add(-time.Nanosecond)), p.At(end)
	expect(t, before, `tcp 443 a.test 192.0.2.1 => allow allow_rule vendor`)
	expect(t, after, `
		tcp 443 a.test 192.0.2.1 => deny expired vendor
		tcp 443 a.test           => deny expired vendor
		dns a.test               => deny expired vendor
		dns _http._tcp.a.test    => deny service_lookup
		tcp 443 b.test 192.0.2.1 => allow allow_rule wider`)
	wider, entering := Flow{Name: Name{"b.test"}, Port: 443, Protocol: TCP}, Flow{Source: netip.MustParseAddr("192.0.2.1"), Protocol: TCP}
	if after.Decide(wider).Inspect != InspectAll || len(after.AppendLimits(nil, wider)) != 1 {
		t.Error("the expired rule took its inspection or its limits with it")
	}
	if got := fmt.Sprint(before.DecideInbound(entering).Reason, " ", after.DecideInbound(entering).Reason); got != "inbound_rule expired" {
		t.Error(got)
	}
	if after.At(end.Add(time.Hour)) != after {
		t.Error("a time at which nothing expires made another policy")
	}
}

func loadList(tb testing.TB, attribute, content string) (*Policy, error) {
	path := filepath.Join(tb.TempDir(), "list.txt")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		tb.Fatal(err)
	}
	return load(tb, fmt.Sprintf("allow \"list\" { %s = %q }", attribute, path), Input{})
}

func TestListFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "a.test\n*.b.test\nxn--bcher-kva.test\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, content := range []string{
		clean, utf16, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		"# ours\n\n\tA.Test.  # why\n\ufeff*.B.test;x\na.test\nBücher.test",
		"127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\nfe80::1%lo0 localhost\n0.0.0.0 0.0.0.0\n0.0.0.0\ta.test *.b.test\n127.0.0.1 bücher.test\n",
	} {
		p, err := loadList(t, "domains_file", content)
		if err != nil {
			t.Fatalf("%q: %v", content, err)
		}
		expect(t, p, `
			dns a.test      => allow allow_rule list
			dns x.y.b.test  => allow allow_rule list
			dns bücher.test => allow allow_rule list
			dns x.a.test    => deny no_rule
			dns b.test      => deny no_rule`)
	}
	p, err := loadList(t, "cidrs_file", "127.0.0.1 localhost\r\n10.0.0.0/24 ; SBL1\r\n10.1.0.5 builder builder.lab\r\n2001:DB8::1")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, p, `
		tcp 22 10.0.0.9    => allow allow_rule list
		tcp 22 10.1.0.5    => allow allow_rule list
		tcp 22 2001:db8::1 => allow allow_rule list
		tcp 22 127.0.0.1   => deny no_rule`)
}

func TestMistakesInListsAndRights(t *testing.T) {
	for _, c := range [][3]string{
		{"domains_file", "a.test\n\nb..test\n", "list.txt:3:1: \"b..test\" has an empty label"},
		{"domains_file", "a.test b.test\n", "list.txt:1:1: this line has more than one entry"},
		{"domains_file", "a.test\r10.0.0.1\r", "list.txt:2:1: \"10.0.0.1\" is an address"},
		{"domains_file", "# nothing\n127.0.0.1 localhost\n", "is empty"},
		{"domains_file", strings.Repeat("a", 1<<17), "longer than 64 KiB"},
		{"domains_file", strings.Repeat("a\n", maxListNames+1), "list.txt:2000001:1: the list files hold more than"},
		{"cidrs_file", "10.0.0.1/8\n", "has host bits set"},
		{"cidrs_file", "10.0.0.1 10.0.0.2\n", "more than one entry"},
		{"cidrs_file", "0.0.0.0 a.test\n", "name the file in domains_file"},
	} {
		if _, err := loadList(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.40q: got %v, want %s", c[1], err, c[2])
		}
	}
	const pc = "client \"pc\" { addresses = [\"10.0.0.1\"] }\n"
	for source, want := range map[string]string{
		`deny "a" { domains_file = "/dev/zero" }`:                                 "is not a file",
		`deny "a" { domains_file = "none.txt" }`:                                  "cannot be read",
		pc + "deny \"a\" {\ndomains = [\"*\"]\nclients = [\"PC\"]\n}":             `did you mean "pc"?`,
		pc + "client \"b\" {\naddresses = [\"10.0.0.2\"]\ngroups = [\"pc\"]\n}":   "both a group and a client",
		"deny \"a\" {\ndomains = [\"*\"]\nexpires = \"2027-01-01\"\n}":            "expires belongs in an allow",
		"allow \"a\" {\ndomains = [\"*\"]\nexpires = \"2027-01-01T10:00:00\"\n}":  "a time with its zone",
		"test \"a\" {\nallow = [\"a.test:1\"]\nclient = \"nobody\"\n}":            "there is no client",
		"allow \"a\" {\ndomains = [\"*\"]\nexpires = \"0001-01-01T00:00:00Z\"\n}": "not a date",
	} {
		if _, err := load(t, source, Input{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

// BenchmarkMillionNames sets a list of a million names beside one of ten. Half the flows are listed, and none is asked about twice in a row.
func BenchmarkMillionNames(b *testing.B) {
	name := func(i int) string { return fmt.Sprintf("host-%x.site%d.example.com", i*2654435761%(1<<32), i%50_000) }
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	var each [2]time.Duration
	for side, n := range []int{10, 1_000_000} {
		var content strings.Builder
		for i := range n {
			content.WriteString("0.0.0.0 " + name(i) + "\n")
		}
		p, err := loadList(b, "domains_file", content.String())
		if err != nil {
			b.Fatal(err)
		}
		content.Reset()
		input, began, first := Input{Paths: p.parts.Files}, time.Now(), heap()
		for range 10 {
			if p, err = Load(input); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(time.Since(began).Seconds()/10, "load-s")
		b.ReportMetric(first, "held-MiB")
		b.ReportMetric(heap(), "reloaded-MiB")

		random, flows := rand.New(rand.NewPCG(1, 1)), make([]Flow, 200_000)
		for i := range flows {
			flows[i] = Flow{Name: Name{name(random.IntN(n) + i%2*n)}, Address: netip.MustParseAddr("192.0.2.1"), Port: 443, Protocol: TCP}
		}
		began = time.Now()
		for i, f := range flows {
			if (p.Decide(f).Verdict == Allow) != (i%2 == 0) {
				b.Fatal(f.Name)
			}
		}
		each[side] = time.Since(began)
	}
	b.ReportMetric(float64(each[1])/float64(each[0]), "decision-x-ten")
}
