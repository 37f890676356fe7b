package rules

import (
	"net/netip"
	"testing"
)

func TestGatewayFixtureDecidesAsEver(t *testing.T) {
	p, err := Load(Input{Paths: []string{"testdata/v1-gateway.hcl"}})
	if err != nil {
		t.Fatal(err)
	}
	at := netip.MustParseAddr
	expect(t, p, `
		tcp 443 packages.example.com from=10.77.0.5 => allow allow_rule packages
		tcp 443 packages.example.com from=10.77.0.6 => deny no_rule
		tcp 22 10.77.0.5 from=192.0.2.1             => deny no_rule
	`)

	for _, c := range []struct {
		protocol Protocol
		from, to string
		port     uint16
		rule     string
	}{
		{TCP, "192.0.2.1", "10.77.0.9", 22, "ssh"},
		{UDP, "192.0.2.1", "10.77.0.9", 22, ""},
		{TCP, "192.0.2.1", "10.77.0.9", 23, ""},
		{TCP, "192.0.3.1", "10.77.0.9", 22, ""},
		{ICMP, "198.51.100.7", "10.77.0.5", 0, "monitor"},
		{TCP, "2001:db8::1", "fd77::5", 9100, "monitor"},
		{TCP, "198.51.100.7", "10.77.0.6", 9100, ""},
		{UDP, "203.0.113.1", "10.77.0.9", 515, "logs"},
		{TCP, "203.0.113.1", "10.77.0.9", 515, ""},
	} {
		want := Decision{Verdict: Allow, Rule: c.rule, Reason: ReasonInboundRule}
		if c.rule == "" {
			want = Decision{Reason: ReasonNoInboundRule}
		}
		if got := p.DecideInbound(Flow{Protocol: c.protocol, Source: at(c.from), Address: at(c.to), Port: c.port}); got != want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}

	builder, other := [6]byte{0x52, 0x54, 0, 0x12, 0x34, 0x5a}, [6]byte{2}
	if p.ClientName(builder) != "builder-1" || p.ClientName(other) != "" {
		t.Errorf("the clients are named %q and %q", p.ClientName(builder), p.ClientName(other))
	}
	for a, reserved := range map[string]bool{"10.77.0.5": true, "fd77::5": true, "10.77.0.6": false} {
		if !p.MayUse(builder, at(a)) || p.MayUse(other, at(a)) == reserved {
			t.Errorf("%s: the builder may use it: %t; another: %t", a, p.MayUse(builder, at(a)), p.MayUse(other, at(a)))
		}
	}

	if parent := p.ParentProxy(at("192.0.2.1")); parent == nil || parent.Host != "proxy.corp.example:3128" {
		t.Errorf("the upstream proxy is %v", parent)
	}
	if parent := p.ParentProxy(at("10.1.2.3")); parent != nil {
		t.Errorf("an excepted address goes through %v", parent)
	}
}
