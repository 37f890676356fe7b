package rules

import (
	"net/netip"
	"strings"
	"testing"
)

func TestToolGetsOnlyItsOwnRules(t *testing.T) {
	p, err := Load(Input{Paths: []string{"testdata/v1-tools.hcl"}, Scope: []string{"10.10.0.0/16"}})
	if err != nil {
		t.Fatal(err)
	}
	barred := []netip.AddrPort{netip.MustParseAddrPort("10.10.11.7:11434"), netip.MustParseAddrPort("127.0.0.1:1234")}
	for _, c := range []struct {
		tool, to string
		own      bool
		want     string
	}{
		{"scan", "10.10.11.5:22", false, "allow lab allow_rule"},
		{"scan", "10.10.11.9:22", false, "deny printer deny_rule"},
		{"scan", "10.10.12.5:22", false, "kill tool.scan.kill_switch.on_unexpected_egress out_of_scope"},
		{"scan", "10.10.11.7:11434", false, "kill tool.scan.kill_switch.on_unexpected_egress model_server"},
		{"scan", "10.10.11.1:1234", true, "kill tool.scan.kill_switch.on_unexpected_egress model_server"},
		{"scan", "10.10.11.5:1234", false, "allow lab allow_rule"},
		{"report", "10.10.11.5:22", false, "deny  no_rule"},
		{"elsewhere", "10.10.11.5:22", false, "deny  out_of_scope"},
		{"elsewhere", "10.20.0.5:22", false, "deny  out_of_scope"},
		{"undeclared", "10.10.11.5:22", false, "deny  no_rule"},
	} {
		to := netip.MustParseAddrPort(c.to)
		d := p.ForTool(c.tool, barred).Decide(Flow{Address: to.Addr(), Port: to.Port(), Protocol: TCP, Own: c.own})
		if got := d.Verdict.String() + " " + d.Rule + " " + string(d.Reason); got != c.want {
			t.Errorf("%s to %s: got %q, want %q", c.tool, c.to, got, c.want)
		}
	}
	for tokens, want := range map[int64]Verdict{4096: Allow, 4097: Kill} {
		if d, left := p.DecideTokens(tokens); d.Verdict != want || left != 0 {
			t.Errorf("%d tokens: got %v with %d left", tokens, d, left)
		}
	}
}

func TestMistakesInToolsAreRefused(t *testing.T) {
	tool := func(lines ...string) string { return "tool \"t\" {\n" + strings.Join(lines, "\n") + "\n}\n" }
	const run, text = `command = ["true"]`, `param "a" { type = "string" }`
	param := func(lines ...string) string { return tool(run, "param \"a\" {\n"+strings.Join(lines, "\n")+"\n}") }
	for source, want := range map[string]string{
		tool():                                                                "either a command or an http block",
		tool(`command = "dig x"`):                                             "no shell splits it",
		tool(`command = [param.a]`, text):                                     "the model cannot choose it",
		tool(`command = ["x", param.b]`, text):                                `did you mean "a"`,
		tool(`command = ["x", "${param.a[0]}"]`, text):                        "no templates",
		tool(run, `rules = ["d"]`) + `deny "d" { cidrs = ["::/0"] }`:          "no allow rule named",
		tool(run, `deny_flags = ["oN"]`):                                      "with its dashes",
		tool(run, `deny_flags = ["--script vuln"]`):                           `"--script=vuln"`,
		tool(run, `scope_cidr = []`):                                          "empty",
		tool(run, `max_runtime_s = 0`):                                        "from 1 to",
		tool(run, `max_output = "1,5MB"`):                                     "usable size",
		tool(run) + tool(run):                                                 "a second tool",
		tool(`http { url = "https://${param.a}/" }`, text):                    "could choose this URL's host",
		tool(`http { url = param.a }`, text):                                  "could choose this URL's host",
		tool(`http { url = "https://a.test${param.a}" }`, text):               "could choose this URL's host",
		tool(`command = ["x", "-${param.a}"]`, `param "a" { type = "list" }`): "cannot be part of a string",
		param():                             "no type",
		param(`type = "int"`):               "use one of",
		param(`type = "string"`, `min = 1`): "for an integer or a number",
		param(`type = "integer"`, `min = 5`, `default = 1`):               "below the minimum",
		param(`type = "string"`, `pattern = "a)|(b"`):                     "RE2",
		param(`type = "string"`, `deny = ["x"]`, `rewrite = { y = "X" }`): "is denied",
		param(`type = "string"`, `rewrite = { x = "y", y = "z" }`):        "itself rewritten",
		`allow "a" { domains = [param.a] }`:                               "only in a tool",
		`signature "aws_keys" { action = "off" }`:                         `did you mean "aws_key"`,
		`signature "s" { pattern = "a*" }`:                                "matches any text",
		`agent { model_digest = "latest" }`:                               "hex digits",
		`knowledge { snapshot = "a" }`:                                    "public_keys",
	} {
		if _, err := load(t, source, Input{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}
