package judge_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/net/packet"
	"postern/internal/review/explain"
	"postern/internal/test/dice"
	"postern/rules"
)

var seed = flag.Uint64("seed", 1, "the seed of the first random policy")

func load(t *testing.T, text string, scope ...string) *rules.Policy {
	t.Helper()
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(text)}, Scope: scope})
	if err != nil {
		t.Fatal(err, text)
	}
	return policy
}

func name(text string) rules.Name {
	n, _ := rules.ParseName(text)
	return n
}

func brief(d rules.Decision) string {
	return fmt.Sprint(d.Verdict, " ", d.Reason, " ", d.Rule, " ", d.DryRun)
}

// One session for each policy makes 100 visits, keeps its approvals, and has every allowed flow live through a reload.
func TestJudgeAgreesWithItsTwinAndWithExplain(t *testing.T) {
	const policies, visits = 1000, 100
	seen := map[string]int{}
	for n := *seed; n < *seed+policies; n++ {
		d := dice.New(n)
		trials, scope := d.Trials(visits), d.Scope()
		texts := [2]string{d.Policy(trials, n%3 != 0), d.Policy(trials, n%4 != 0)}
		if n%5 == 0 {
			texts[n%2] += `secret "s" {` + "\nenv = \"S\"\ndomains = [\"*.a.test\"]\n}"
		}
		policy, next, approved := load(t, texts[0], scope...), load(t, texts[1], scope...), judge.Approvals{}
		for _, trial := range trials {
			v := trial.Visit()
			if v.Name.IsValid() && d.IntN(20) == 0 {
				v.Name = name(v.Name.String() + ".corp.example")
			}
			if n%2 == 0 {
				v.Source = trial.Source()
			}
			for _, neighbour := range trial.Neighbours {
				v.Pinned = append(v.Pinned, name(neighbour))
			}
			fail := func(format string, args ...any) {
				t.Fatalf("seed %d, scope %v, %+v, approved %v: %s\n%s\nreloaded as\n%s", n, scope, trial, approved, fmt.Sprintf(format, args...), texts[0], texts[1])
			}

			w := twin{policy: policy, visit: v, approved: maps.Clone(approved)}
			steps, want := judge.Judge{Policy: policy, Approvals: approved}.Follow(v), w.end()
			last, outcome := steps[len(steps)-1], judge.Outcome(steps)
			if brief(last.Decision) != brief(want) {
				fail("the judge says %s, and its twin %s", brief(last.Decision), brief(want))
			}
			if want.Verdict == rules.Allow && w.firstHold.Verdict == rules.Ask {
				want = w.firstHold
				seen["approved"]++
			}
			if brief(outcome.Decision) != brief(want) {
				fail("the outcome is %s, and the twin's %s", brief(outcome.Decision), brief(want))
			}
			if lookup := policy.DecideLookup(rules.Flow{Source: v.Source, Name: v.Name}).Verdict; trial.Explained(lookup == rules.Allow || lookup == rules.Ask) && v.Pinned == nil && len(approved) == 0 {
				seen["explained"]++
				if said := explain.For(policy).Outcome(v.Flow); brief(said.Decision) != brief(want) {
					fail("explain says %s, and the twin %s", brief(said.Decision), brief(want))
				}
			}
			seen[string(last.Reason)]++
			approved = w.approved

			if last.Verdict == rules.Allow && v.Protocol != 0 {
				for _, p := range []*rules.Policy{policy, next} {
					now, stands := judge.Judge{Policy: p, Approvals: approved}.Review(last)
					if stands != w.survives(p) {
						fail("after a reload (unchanged: %t) the judge lets it live: %t, with %s", p == policy, stands, brief(now.Decision))
					}
					seen[fmt.Sprint("lives on: ", stands)]++
				}
			}
		}
	}
	t.Log(seen)
	for _, kind := range []string{
		"allow_rule", "deny_rule", "kill_rule", "no_rule", "approved", "quic", "private_address", "out_of_scope", "name_required",
		"request_not_allowed", "not_inspectable", "search_suffix", "explained", "lives on: true", "lives on: false",
	} {
		if seen[kind] < 100 {
			t.Errorf("only %d cases of %s", seen[kind], kind)
		}
	}
}

func TestSampleOfPinnedNamesChangesNoPlan(t *testing.T) {
	shortened := 0
	for n := *seed; n < *seed+200; n++ {
		d := dice.New(n)
		trials := d.Trials(40)
		text := d.Policy(trials, n%3 != 0) + `
			secret "s" {
			  env     = "S"
			  domains = ["*.www.a.test"]
			}
			allow "counted" {
			  domains = ["*.b.test"]
			  ports   = [22, 443]
			  limits { requests_per_minute = 5 }
			}`
		approved := judge.Approvals{}
		j, known := judge.Judge{Policy: load(t, text), Approvals: approved}, map[rules.Name]outline.Likeness{}
		var names []rules.Name
		for _, trial := range trials {
			if trial.Name != "" {
				names = append(names, name(trial.Name))
			}
		}
		for _, trial := range trials {
			d.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			q := judge.About(trial.Visit().Flow)
			q.Name, q.Source, q.Request, q.Opening, q.Pinned = rules.Name{}, trial.Source(), nil, judge.Unread, names[:1+d.IntN(len(names))]
			approved.Add(judge.Approval{Name: names[0], Port: q.Port, Protocol: q.Protocol})
			want := j.Ask(q)
			q.Sample = j.Sample(q.Pinned, known)
			got := j.Ask(q)
			if got.Flow != want.Flow || got.Decision != want.Decision || got.Carry != want.Carry || !slices.Equal(j.Limits(&got), j.Limits(&want)) {
				t.Fatalf("seed %d: with a sample %+v, without %+v\n%s", n, got, want, text)
			}
		}
		if len(slices.Compact(slices.Sorted(maps.Values(known)))) < len(known)/2 {
			shortened++
		}
	}
	if shortened < 100 {
		t.Errorf("only %d samples were much shorter than their lists", shortened)
	}
}

func TestKillSwitchSparesOnlyTheInnocent(t *testing.T) {
	j := judge.Judge{Policy: load(t, hosts+`
		kill "leak" { domains = ["*.evil.test"] }
		kill "dc" { cidrs = ["203.0.113.66"] }
		kill_switch {
		  on_outbound_dns      = true
		  on_unexpected_egress = true
		}`)}
	lookup := func(text string, forgiven ...rules.Name) question {
		return question{Way: judge.Lookup, Name: name(text), Suffixes: forgiven}
	}
	lost := func(address string, protocol rules.Protocol, port uint16) question {
		return question{Address: netip.MustParseAddr(address), Protocol: protocol, Port: port, PinsLost: true}
	}
	stating := func(host string) question {
		return question{Address: shared, Protocol: rules.TCP, Port: 443, PinsLost: true, Pinned: onlyB, Opening: judge.TLS, Host: judge.ParseHost(host)}
	}
	six := []rules.Name{name("a"), name("b"), name("c"), name("d"), name("e"), name("corp.example")}
	for what, c := range map[string]struct {
		question
		want string
	}{
		"a search suffix":               {lookup("a.test.lab.internal"), "deny search_suffix"},
		"after a service's name":        {lookup("_https._tcp.a.test.lab.internal"), "deny search_suffix"},
		"after an unknown name":         {lookup("c.test.lab.internal"), "kill no_rule"},
		"after one that kills":          {lookup("x.evil.test.lab.internal"), "kill no_rule"},
		"a suffix under a kill rule":    {lookup("a.test.evil.test"), "kill kill_rule"},
		"a seventh suffix":              {lookup("a.test.lab.internal", six...), "kill no_rule"},
		"the sixth again":               {lookup("b.test.corp.example", six...), "deny search_suffix"},
		"a suffix at the proxy":         {question{Way: judge.Proxied, Name: name("a.test.lab.internal"), Protocol: rules.TCP, Port: 443}, "kill no_rule"},
		"a ping to the gateway":         {question{Address: shared, Own: true, Protocol: rules.ICMP}, "deny no_rule"},
		"NTP to it":                     {question{Address: shared, Own: true, Protocol: rules.UDP, Port: 123}, "deny no_rule"},
		"TCP to that port":              {question{Address: shared, Own: true, Protocol: rules.TCP, Port: 123}, "kill no_rule"},
		"a ping elsewhere":              {question{Address: shared, Protocol: rules.ICMP}, "kill no_rule"},
		"a lost pin":                    {lost("203.0.113.1", rules.TCP, 8080), "deny pin_lost"},
		"its QUIC":                      {lost("203.0.113.1", rules.UDP, 443), "deny pin_lost"},
		"a port that no name opens":     {lost("203.0.113.1", rules.TCP, 22), "kill no_rule"},
		"an address that no name opens": {lost("10.0.0.1", rules.TCP, 443), "kill no_rule"},
		"one under a kill rule":         {lost("203.0.113.66", rules.TCP, 443), "kill kill_rule"},
		"a stated name with a lost pin": {stating("a.test"), "deny pin_lost"},
		"one that never had a pin":      {stating("c.test"), "kill no_rule"},
	} {
		if p := j.Ask(c.question); fmt.Sprint(p.Verdict, " ", p.Reason) != c.want || p.Carry != judge.Refuse {
			t.Errorf("%s: %s, want %s", what, brief(p.Decision), c.want)
		}
	}
}

const hosts = `
	allow "names" {
	  domains = ["a.test", "b.test"]
	  ports   = [443, 8080]
	}
	allow "network" { cidrs = ["198.51.100.0/24"] }
	deny "admin" {
	  domains = ["a.test"]
	  paths   = ["/admin/**"]
	}
	host_port "chat" {
	  port  = 9000
	  paths = ["/chat"]
	}
	inbound "ssh" {
	  from  = ["192.0.2.0/24"]
	  ports = [22]
	}`

var (
	shared, inNetwork = netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("198.51.100.1")
	onlyA, onlyB      = []rules.Name{name("a.test")}, []rules.Name{name("b.test")}
)

type question = judge.Question

func TestPlans(t *testing.T) {
	j := judge.Judge{Policy: load(t, hosts)}
	host, outside := judge.ParseHost, netip.MustParseAddr("192.0.2.9")
	get := func(host, path string, overrides ...string) *judge.Request {
		return &judge.Request{Host: judge.ParseHost(host), Method: "GET", Path: path, Overrides: overrides}
	}
	for what, c := range map[string]struct {
		question
		carry  judge.Carry
		reason rules.Reason
	}{
		"an address rule":                 {question{Address: inNetwork, Port: 8443, Pinned: onlyB}, judge.Forward, "allow_rule"},
		"but for a name with path rules":  {question{Address: inNetwork, Port: 8443, Pinned: onlyA}, judge.Peek, "allow_rule"},
		"whose path is then refused":      {question{Address: inNetwork, Port: 8443, Pinned: onlyA, Opening: judge.TLS, Host: host("a.test"), Request: get("a.test", "/x/../admin/y")}, judge.Refuse, "deny_rule"},
		"and whose QUIC is":               {question{Address: inNetwork, Port: 443, Protocol: rules.UDP, Pinned: onlyA}, judge.Refuse, "quic"},
		"while SSH to its address passes": {question{Address: inNetwork, Port: 22, Pinned: onlyA, Opening: judge.Opaque}, judge.Relay, "allow_rule"},
		"a name on 443":                   {question{Address: shared, Port: 443, Pinned: onlyB}, judge.ReadFirst, "allow_rule"},
		"a name elsewhere":                {question{Address: shared, Port: 8080, Pinned: onlyB}, judge.Peek, "allow_rule"},
		"an unpinned name":                {question{Address: shared, Port: 443, Pinned: onlyB, Opening: judge.TLS, Host: host("a.test")}, judge.Refuse, "name_mismatch"},
		"a malformed name":                {question{Address: shared, Port: 443, Pinned: onlyB, Opening: judge.TLS, Host: host("a..test")}, judge.Refuse, "malformed"},
		"another name in a tunnel":        {question{Way: judge.Proxied, Name: name("a.test"), Address: shared, Port: 443, Pinned: onlyB, Opening: judge.TLS, Host: host("b.test")}, judge.Refuse, "name_mismatch"},
		"another name in inspected TLS":   {question{Address: inNetwork, Port: 443, Pinned: onlyA, Opening: judge.TLS, Host: host("a.test"), Request: get("198.51.100.2", "/")}, judge.Refuse, "name_mismatch"},
		"an ambiguous path":               {question{Address: shared, Port: 8080, Pinned: onlyA, Opening: judge.HTTP, Request: get("", "/..%2Fadmin")}, judge.Refuse, "ambiguous_path"},
		"an unresolved name":              {question{Way: judge.Proxied, Name: name("b.test"), Port: 443}, judge.Resolve, "allow_rule"},
		"one that an address could admit": {question{Way: judge.Proxied, Name: name("b.test"), Port: 22}, judge.Resolve, "no_rule"},
		"one that may not be looked up":   {question{Way: judge.Proxied, Name: name("c.test"), Port: 22}, judge.Refuse, "no_rule"},
		"a limited host port":             {question{Way: judge.HostPort, Port: 9000}, judge.ReadFirst, "host_port"},
		"TLS to it":                       {question{Way: judge.HostPort, Port: 9000, Opening: judge.TLS}, judge.Refuse, "not_inspectable"},
		"a flag's host port":              {question{Way: judge.HostPort, Port: 9001, Flagged: true}, judge.Relay, "host_port"},
		"another host port":               {question{Way: judge.HostPort, Port: 9001}, judge.Refuse, "no_rule"},
		"an inbound flow":                 {question{Way: judge.Inbound, Source: outside, Address: inNetwork, Port: 22}, judge.Forward, "inbound_rule"},
		"to a quarantined client":         {question{Way: judge.Inbound, Source: outside, Address: inNetwork, Port: 22, Quarantined: true}, judge.Refuse, "quarantined_destination"},
		"from client to client":           {question{Address: inNetwork, Port: 22, ToClient: true}, judge.Refuse, "no_inbound_rule"},
	} {
		c.Protocol = cmp.Or(c.Protocol, rules.TCP)
		if p := j.Ask(c.question); p.Carry != c.carry || p.Reason != c.reason {
			t.Errorf("%s: carry %d for %s, want %d for %s", what, p.Carry, p.Reason, c.carry, c.reason)
		}
	}
}

func TestPlansForPackets(t *testing.T) {
	j := judge.Judge{Policy: load(t, hosts)}
	allowed, refused := question{Address: inNetwork, Port: 22, Protocol: rules.TCP}, question{Address: shared, Port: 22, Protocol: rules.TCP}
	for what, c := range map[string]struct {
		question
		judge.Packet
		carry  judge.Carry
		reason rules.Reason
	}{
		"at a gateway":       {allowed, judge.Packet{Kind: packet.Opening, Routed: true}, judge.Forward, "allow_rule"},
		"at a gate":          {allowed, judge.Packet{Kind: packet.Opening}, judge.Relay, "allow_rule"},
		"forged":             {allowed, judge.Packet{Kind: packet.Opening, Routed: true, Forged: true}, judge.Ignore, "spoofed_source"},
		"a scan's, routed":   {allowed, judge.Packet{Kind: packet.Stray, Routed: true}, judge.Forward, "allow_rule"},
		"a scan's, relayed":  {allowed, judge.Packet{Kind: packet.Stray}, judge.Ignore, "stray_packet"},
		"a scan's, refused":  {refused, judge.Packet{Kind: packet.Stray}, judge.Refuse, "no_rule"},
		"late":               {refused, judge.Packet{Kind: packet.Stray, Late: true}, judge.Reset, "no_rule"},
		"malformed":          {allowed, judge.Packet{Routed: true}, judge.Ignore, "malformed"},
		"a lookup, anywhere": {question{Address: inNetwork, Port: 53, Protocol: rules.UDP}, judge.Packet{Kind: packet.Opening, Routed: true}, judge.ToResolver, "dns_port"},
	} {
		if p := j.AskPacket(c.question, c.Packet); p.Carry != c.carry || p.Reason != c.reason {
			t.Errorf("%s: carry %d for %s, want %d for %s", what, p.Carry, p.Reason, c.carry, c.reason)
		}
	}
}
