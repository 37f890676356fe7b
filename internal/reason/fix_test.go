package reason

import (
	"net/netip"
	"strings"
	"testing"

	"postern/rules"
)

func TestSuggestedRuleIsForTheClientIfThatHasAName(t *testing.T) {
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(`client "kali" { addresses = ["10.77.1.1"] }`)}})
	if err != nil {
		t.Fatal(err)
	}
	for source, want := range map[string]string{"10.77.1.1": `clients = ["kali"]`, "10.77.1.2": `sources = ["10.77.1.2"]`} {
		flow := rules.Flow{Source: netip.MustParseAddr(source), Address: netip.MustParseAddr("10.10.11.9"), Port: 22, Protocol: rules.TCP}
		if fix := Fix(Attempt{Flow: flow, Decision: policy.Decide(flow), NoFlags: true}, policy); !strings.HasSuffix(fix, "[22]\n  "+want+"\n}") {
			t.Errorf("for %s: %s", source, fix)
		}
	}
}
