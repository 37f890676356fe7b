package diff

import (
	"slices"
	"strings"
	"testing"

	"postern/internal/lang/outline"
)

// lines lets a policy be written on one line, with | for each line break.
func lines(text string) string {
	return strings.NewReplacer("|", "\n", "{", "{\n", "}", "\n}\n").Replace(text)
}

func TestSettingsAreComparedByMeaning(t *testing.T) {
	tool := func(body string) string { return `tool "t" {description="d"|command=["x"]|` + body + `}` }
	param := func(body string) string { return tool(`param "p" {type="integer"|` + body + `}`) }
	const twoRules = `allow "a" {cidrs=["10.0.0.0/24"]} allow "b" {cidrs=["10.0.0.0/8"]}`
	const secret = `secret "s" {env="TOKEN"|domains=["a.test"]}`
	for _, c := range []struct {
		before, after string
		forth, back   Effect
	}{
		{tool(""), "", Narrower, Wider},
		{tool(""), tool(`max_runtime_s=60|max_output="16KiB"`), 0, 0},
		{tool(""), tool(`max_runtime_s=5`), Narrower, Wider},
		{tool(""), tool(`max_calls=5`), Narrower, Wider},
		{tool(""), tool(`deny_flags=["-o"]`), Narrower, Wider},
		{tool(`deny_flags=["-o","-i"]`), tool(`deny_flags=["-i","-o"]`), 0, 0},
		{tool(`deny_flags=["--proxies"]`), tool(`deny_flags=["--proxies"]|allow_flags=["-p"]`), Narrower, Wider},
		{tool(`deny_flags=["--script"]`), tool(`deny_flags=["--script"]|allow_flags=["--scr"]`), Unproven, Wider},
		{tool(`scope_cidr=["10.0.0.0/23"]`), tool(`scope_cidr=["10.0.0.0/24","10.0.1.0/24"]`), 0, 0},
		{twoRules + tool(`rules=["b"]`), twoRules + tool(`rules=["a"]`), Narrower, Wider},
		{twoRules + tool(`rules=["a"]`), strings.Replace(twoRules, "/24", "/25", 1) + tool(`rules=["a"]`), Narrower, Wider},
		{tool(""), tool(`kill_switch {on_unexpected_egress=true}`), Narrower, Wider},
		{param(`min=1`), param(`min=2`), Narrower, Wider},
		{param(`max=1000`), param(`max=1000.0`), 0, 0},
		{param(""), param(`enum=[1]`), Narrower, Wider},
		{param(`default=1`), param(`default=2`), Unproven, Unproven},
		{"", `kill_switch {on_refused_tool_call=true}`, Narrower, Wider},
		{`kill_switch {on_token_budget_exceeded=9}`, `kill_switch "x" {on_token_budget_exceeded=5}`, Narrower, Wider},
		{`kill_switch {on_token_budget_exceeded=9}`, `kill_switch {on_token_budget_exceeded=9|dry_run=true}`, Wider, Narrower},
		{`filesystem {write=["/a"]}`, `filesystem {read=["/a/"]}`, Narrower, Wider},
		{`filesystem {read=["/a"]}`, "", Narrower, Wider},
		{`filesystem {read=["src"]}`, "", Unproven, Wider},
		{"", `filesystem {hide=[".env"]}`, Narrower, Wider},
		{`environment {pass=["APP_*"]}`, `environment {pass=["APP_X"]}`, Narrower, Wider},
		{`dns {upstreams=["192.0.2.1"]}`, `dns {upstreams=["192.0.2.1:53"]}`, 0, 0},
		{`dns {upstreams=["192.0.2.1"]}`, "", Unproven, Unproven},
		{`upstream {proxy="http://P.test"}`, `upstream {proxy="http://p.test:80/"}`, 0, 0},
		{"", `signature "s" {pattern="abc"}`, Narrower, Wider},
		{"", `client "c" {mac="52:54:00:12:34:56"|addresses=["10.0.0.5"]}`, Narrower, Wider},
		{secret, "", Narrower, Wider},
		{secret, strings.Replace(secret, `"s"`, `"r"`, 1), 0, 0},
		{secret + `environment {pass=["TOK*"]}`, `environment {pass=["TOK*"]}`, Wider, Wider},
		{`host_port {port=80}`, `host_port "80" {paths=["/a"]}`, Narrower, Wider},
		{`limits {bytes_out="2MB"}`, `limits {bytes_out="1000KB"}`, Narrower, Wider},
		{`limits "a" {bytes_out="1MB"}`, `limits "b" {bytes_out="1000KB"}`, 0, 0},
		{"", `limits {bytes_out="1MB"|window="1h"|on_exceeded="kill"}`, Narrower, Wider},
		{`allow "a" {domains=["a.test"]|limits {bytes_out="1MB"}}`, `allow "a" {domains=["a.test"]}`, Wider, Narrower},
		{`allow "a" {domains=["a.test"]|paths=["/*"]} deny "d" {domains=["a.test"]|paths=["/a/b"]}`, `allow "a" {domains=["a.test"]|paths=["/*"]}`, Unproven, 0},
	} {
		before, after := load(t, lines(c.before)), load(t, lines(c.after))
		for i, report := range []*Report{compare(t, before, after), compare(t, after, before)} {
			got, want := append(report.Settings, Setting{})[0].Effect, []Effect{c.forth, c.back}[i]
			if got != want || want.Widens() && !report.Widens() {
				t.Errorf("%s\n%s\nway %d: want %q, got %+v", c.before, c.after, i, want, report.Settings)
			}
		}
	}
}

func TestUnknownSettingsFailClosed(t *testing.T) {
	policy := load(t, "")
	for _, block := range [][]string{{"future"}, {"dns"}, {"kill_switch"}} {
		later := &outline.Policy{Settings: []outline.Setting{{Block: block, Attribute: "novel", Values: []string{"1"}}}}
		for _, sides := range [][2]side{{{policy, later}, {policy, policy.Outline()}}, {{policy, policy.Outline()}, {policy, later}}} {
			if got := compareSettings(sides, nil, &budget{left: maxSteps}); !slices.ContainsFunc(got, func(s Setting) bool { return s.Effect.Widens() }) {
				t.Errorf("%v: %+v", block, got)
			}
		}
	}
}
