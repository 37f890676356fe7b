package rules

import "testing"

func TestLearningOpensOnlyPublicDestinations(t *testing.T) {
	const source = `
allow "known" { domains = ["known.example"] }
allow "wiki" {
  domains     = ["wiki.example"]
  resolves_to = ["10.20.0.0/16"]
}
deny "ads" { domains = ["ads.example"] }
kill "trap" { cidrs = ["192.0.2.66"] }
kill_switch {
  on_outbound_dns      = true
  on_unexpected_egress = true
}`
	expect(t, mustLoad(t, source, Input{Learn: true}), `
tcp 443 known.example 192.0.2.1 => allow allow_rule known
tcp 22 known.example 192.0.2.1 => allow learning --learn domains
tcp 22 new.example => allow learning --learn domains
udp 123 192.0.2.1 => allow learning --learn cidrs
icmp 2001:db8::1 => allow learning --learn cidrs
tcp 443 new.example 192.0.2.1 unpinned => allow learning --learn cidrs
dns new.example => allow learning --learn domains
dns new.example 192.0.2.1 => allow learning --learn domains
dns new.example 10.0.0.1 => deny private_address
dns wiki.example 192.0.2.1 => deny outside_resolves_to wiki
dns ads.example => deny deny_rule ads
dns new.example 192.0.2.66 => kill kill_rule trap
tcp 443 ads.example 192.0.2.1 => deny deny_rule ads
udp 53 192.0.2.1 => deny dns_port
gre 192.0.2.1 => kill no_rule kill_switch.on_unexpected_egress
tcp 80 10.0.0.1 => kill no_rule kill_switch.on_unexpected_egress
tcp 80 169.254.169.254 => kill no_rule kill_switch.on_unexpected_egress
tcp 80 64:ff9b::a00:1 => kill no_rule kill_switch.on_unexpected_egress
tcp 80 192.0.2.1 own => kill no_rule kill_switch.on_unexpected_egress`)
	expect(t, mustLoad(t, "", Input{Learn: true, Scope: []string{"192.0.2.0/24"}}), `
dns new.example => allow learning --learn domains
tcp 22 192.0.2.1 => allow learning --learn cidrs
tcp 22 new.example 198.51.100.1 => deny out_of_scope`)
	expect(t, mustLoad(t, "", Input{Learn: true, Scope: []string{"10.0.0.0/8"}}), `dns new.example => deny no_rule`)
}

func TestLearningLiftsNoLimitOnRequests(t *testing.T) {
	p := mustLoad(t, `allow "docs" {
  domains = ["docs.example"]
  methods = ["GET"]
}`, Input{Learn: true})
	expect(t, p, `
tcp 443 docs.example 192.0.2.1 => allow allow_rule docs
tcp 443 192.0.2.1 => deny no_rule
tcp 22 192.0.2.1 => allow learning --learn cidrs
tcp 443 new.example 192.0.2.1 => allow learning --learn domains
tcp 8443 docs.example 192.0.2.1 => deny no_rule
tcp 443 docs.example 192.0.2.1 unpinned => deny name_mismatch docs`)
	if d := p.Decide(Flow{Name: Name{"docs.example"}, Protocol: TCP, Port: 443, Method: "POST", Path: "/"}); d.Reason != ReasonRequestNotAllowed {
		t.Errorf("a POST got %+v", d)
	}
}
