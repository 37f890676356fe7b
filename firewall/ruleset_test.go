package firewall

import (
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"postern/rules"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestRulesetsMatchTheGoldenFiles(t *testing.T) {
	direct, err := rules.Load(rules.Input{Paths: []string{"testdata/direct-dns.hcl"}})
	if err != nil {
		t.Fatal(err)
	}
	for family, addresses := range map[string][2]string{"ipv4": {"192.0.0.1", "192.0.0.2"}, "ipv6": {"fd00::1", "fd00::2"}} {
		gate := Gate{"gate0", netip.MustParseAddr(addresses[0]), netip.MustParseAddr(addresses[1]), 15001, 3128}
		for name, policy := range map[string]*rules.Policy{"gate": new(rules.Policy), "direct-dns": direct} {
			got, golden := gate.Ruleset(policy), filepath.Join("testdata", name+"."+family+".rules")
			if *update {
				if err := os.WriteFile(golden, []byte(got.Text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(golden); err != nil || got.Text != string(want) || got.IPv6 != (family == "ipv6") {
				t.Errorf("%s differs (%v); if that is meant, run with -update:\n%s", golden, err, got.Text)
			}
		}
	}
}
