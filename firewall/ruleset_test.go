package firewall

import (
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestRulesetsMatchTheGoldenFiles(t *testing.T) {
	for family, text := range map[string]string{"ipv4": "192.0.0.1", "ipv6": "fd00::1"} {
		own := netip.MustParseAddr(text)
		for name, got := range map[string]Ruleset{
			"gate":    Gate{"gate0", own, own.Next(), 15001, 3128}.Ruleset(),
			"segment": Segment{Interfaces: []string{"lab0", "lab1"}, Masquerade: true, Address: own, ResolverPort: 15053, RelayPort: 15001}.Ruleset(),
		} {
			golden := filepath.Join("testdata", name+"."+family+".rules")
			if *update {
				if err := os.WriteFile(golden, []byte(got.Text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(golden); err != nil || got.Text != string(want) || got.IPv6 != own.Is6() {
				t.Errorf("%s differs (%v); if that is meant, run with -update:\n%s", golden, err, got.Text)
			}
		}
	}
}
