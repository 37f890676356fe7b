package judge_test

import (
	"cmp"
	"net/netip"
	"testing"

	"postern/internal/judge"
	"postern/internal/reason"
	"postern/internal/test/dice"
	"postern/rules"
)

func TestWhatMonitoringLetsThrough(t *testing.T) {
	j := judge.Judge{Policy: load(t, `allow "a" { domains = ["a.test"] }
		deny "evil" { domains = ["evil.test"] }
		allow "old" {
		  domains = ["old.test"]
		  expires = "2020-01-01"
		}
		kill_switch {
		  on_outbound_dns      = true
		  on_unexpected_egress = true
		}`)}
	at, host := netip.MustParseAddr, judge.ParseHost
	for what, c := range map[string]struct {
		question
		carry  judge.Carry
		reason rules.Reason
	}{
		"an address":              {question{Address: shared, Port: 22}, judge.Forward, "monitor"},
		"a web server":            {question{Address: shared, Port: 443}, judge.Peek, "monitor"},
		"an answer from before":   {question{Address: shared, Port: 443, Opening: judge.TLS, Host: host("a.test")}, judge.Relay, "monitor"},
		"a name that leads in":    {question{Address: at("10.0.0.1"), Port: 443, Pinned: onlyA}, judge.Peek, "monitor"},
		"at the proxy":            {question{Way: judge.Proxied, Name: name("b.test"), Port: 22}, judge.Resolve, "monitor"},
		"a denied name":           {question{Address: shared, Port: 443, Opening: judge.TLS, Host: host("evil.test")}, judge.Refuse, "deny_rule"},
		"an expired rule":         {question{Address: shared, Port: 443, Pinned: []rules.Name{name("old.test")}}, judge.Refuse, "expired"},
		"no name under a rule":    {question{Address: shared, Port: 443, Pinned: onlyA, Opening: judge.Opaque}, judge.Refuse, "name_required"},
		"metadata":                {question{Address: at("169.254.169.254"), Port: 80}, judge.Refuse, "guarded_address"},
		"metadata behind NAT64":   {question{Address: at("64:ff9b::a9fe:a9fe"), Port: 80}, judge.Refuse, "guarded_address"},
		"loopback by name":        {question{Way: judge.Proxied, Name: name("b.test"), Address: at("127.0.0.1"), Port: 80}, judge.Refuse, "guarded_address"},
		"the gateway":             {question{Address: shared, Port: 22, Own: true}, judge.Refuse, "guarded_address"},
		"an enforced neighbour":   {question{Address: shared, Port: 22, ToClient: true}, judge.Refuse, "no_inbound_rule"},
		"a watched neighbour":     {question{Address: shared, Port: 22, ToClient: true, ToMonitored: true}, judge.Forward, "monitor"},
		"a quarantined neighbour": {question{Address: shared, Port: 22, ToClient: true, ToMonitored: true, Quarantined: true}, judge.Refuse, "quarantined_destination"},
	} {
		c.Protocol, c.Monitored = cmp.Or(c.Protocol, rules.TCP), true
		if p := j.Ask(c.question); p.Carry != c.carry || p.Reason != c.reason || p.Verdict == rules.Kill {
			t.Errorf("%s: %s, carry %d for %s, want %d for %s", what, p.Verdict, p.Carry, p.Reason, c.carry, c.reason)
		}
	}
}

func TestMonitoringChangesOnlyWhatLacksARule(t *testing.T) {
	opened := 0
	for n := range uint64(200) {
		d := dice.New(n)
		trials := d.Trials(50)
		j := judge.Judge{Policy: load(t, d.Policy(trials, true), d.Scope()...)}
		for _, trial := range trials {
			v := trial.Visit()
			enforced := judge.Outcome(j.Follow(v))
			v.Monitored = true
			watched := judge.Outcome(j.Follow(v))
			lacks := enforced.Reason == rules.ReasonNoRule || enforced.Reason == rules.ReasonPrivateAddress
			if !lacks && watched.Passes() != enforced.Passes() || lacks && watched.Verdict == rules.Kill && watched.Reason == enforced.Reason {
				t.Fatalf("seed %d: %+v is %s when enforced, and %s when watched", n, trial, brief(enforced.Decision), brief(watched.Decision))
			}
			if watched.Reason == reason.Monitor {
				opened++
			}
		}
	}
	if opened < 500 {
		t.Errorf("monitoring let only %d through", opened)
	}
}
