package diff

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"postern/rules"
)

func tryLoad(t testing.TB, folder, text string) (*rules.Policy, error) {
	t.Helper()
	path := filepath.Join(folder, "policy.hcl")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return rules.Load(rules.Input{Paths: []string{path}})
}

func load(t testing.TB, text string) *rules.Policy {
	t.Helper()
	policy, err := tryLoad(t, t.TempDir(), text)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return policy
}

func compare(t testing.TB, before, after *rules.Policy, own ...netip.Addr) *Report {
	t.Helper()
	report, err := Compare(before, after, own...)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestOneAddressMoreIsShownAlone(t *testing.T) {
	before := load(t, "allow \"lab\" {\ncidrs = [\"10.0.0.0/8\"]\nexcept = [\"10.1.2.2/31\"]\n}")
	after := load(t, "allow \"lab\" {\ncidrs = [\"10.0.0.0/8\"]\nexcept = [\"10.1.2.2\"]\n}")
	changes := compare(t, before, after).Changes(0)
	if len(changes) != 1 || changes[0].Kind != Reachable || quoted(changes[0].Addresses.Entries) != `["10.1.2.3"]` {
		t.Errorf("%+v", changes)
	}
	if compare(t, after, before).Widens() || !compare(t, after, after).Empty() {
		t.Error("the way back widens, or a policy differs from itself")
	}
}
