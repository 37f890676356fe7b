package lint

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"postern/internal/lang/schema"
)

// coverage says of each block which attributes the findings take into account, and
// which they leave alone on purpose. "rule" stands for allow, ask, deny and kill.
var coverage = map[string]struct{ checked, ignored, because string }{
	"top level": {ignored: "version include", because: "loading checks them"},
	"locals":    {because: "a value is checked where it is used"},
	"rule": {
		checked: "domains cidrs except ports protocols sources resolves_to direct_dns methods paths git inspect clients expires domains_file cidrs_file taints unless_tainted if_tainted mcp",
		ignored: "timeout_s quiet description", because: "none lets anything through",
	},
	"rule.limits": {checked: limitWords, ignored: "on_exceeded", because: "a limit that is never reached does neither"},
	"limits":      {checked: limitWords, ignored: "on_exceeded cost", because: "loading refuses a cost that would do nothing"},

	"kill_switch":      {ignored: switchWords + " sources clients", because: "it acts only on what is refused already"},
	"tool.kill_switch": {ignored: switchWords, because: "it acts only on what is refused already"},

	"dns":            {ignored: "upstreams", because: "each lookup is judged before it goes there"},
	"dns.zone":       {checked: "records upstreams"},
	"dns.tunnelling": {ignored: "max_bytes window action", because: "the right threshold depends on the workload"},
	"upstream":       {ignored: "proxy except ca_file", because: "it changes no verdict"},
	"secret":         {checked: "domains sources clients", ignored: "env file placeholder headers query optional exclusive", because: "no secret is read, and domains bounds who gets it"},
	"signature":      {ignored: "pattern action", because: "loading refuses a pattern that matches any text"},
	"alert":          {checked: "on webhook syslog", ignored: "command webhook_file header_file format", because: "no such file is read"},

	"client":      {checked: "addresses groups monitor", ignored: "mac description", because: "loading refuses a claim that is made twice"},
	"inbound":     {checked: "expires from", ignored: "to ports protocols description", because: "the findings are about what can leave"},
	"filesystem":  {ignored: "home read write hide protect sockets repository", because: "what a path exposes depends on the machine"},
	"file":        {ignored: "content", because: "the command alone reads it"},
	"environment": {ignored: "pass set", because: "what a variable holds depends on the machine"},
	"host_port":   {checked: "port methods paths taints unless_tainted"},

	"agent":     {ignored: "model model_digest max_steps context_tokens instructions", because: "it grants nothing"},
	"knowledge": {ignored: "snapshot public_keys tool description max_results max_calls", because: "no file but the policy is read"},
	"tool": {
		checked: "command rules allow_flags deny_flags taints unless_tainted",
		ignored: "description scope_cidr max_calls cost max_runtime_s max_output max_memory max_processes seccomp_profile executables read write",
		because: "each only narrows, or depends on the machine",
	},
	"tool.param": {checked: "type enum", ignored: "description min max pattern max_length default deny rewrite log", because: "none is taken to keep code out of a script"},
	"tool.http":  {ignored: "method url headers body", because: "loading refuses a parameter that could choose the host"},

	"test":      {ignored: "allow ask deny kill source client at resolves_to tainted", because: "policy test runs it"},
	"test.call": {ignored: "arguments outcome reason command", because: "policy test runs it"},
}

const (
	limitWords  = "bytes_out requests_per_minute flows_per_minute open_flows distinct_names sources clients window"
	switchWords = "on_outbound_dns on_unexpected_egress on_refused_tool_call on_token_budget_exceeded dry_run"
)

func TestEachAttributeIsCheckedOrIgnoredOnPurpose(t *testing.T) {
	described := map[string]bool{}
	for path, b := range schema.Policy.All() {
		if len(path) > 0 && slices.Contains([]string{"allow", "ask", "deny", "kill"}, path[0]) {
			path = append([]string{"rule"}, path[1:]...)
		}
		name := cmp.Or(strings.Join(path, "."), "top level")
		described[name] = true
		c := coverage[name]
		if c.because == "" && (c.ignored != "" || c.checked == "") {
			t.Errorf("%s: coverage does not say why there is no finding", name)
		}
		listed := strings.Fields(c.checked + " " + c.ignored)
		for _, a := range b.Attributes {
			if !slices.Contains(listed, a.Name) {
				t.Errorf("%s: decide whether %s can make a finding, or undo one, and add it to coverage", name, a.Name)
			}
		}
		if stale := slices.DeleteFunc(listed, b.HasAttribute); len(stale) > 0 {
			t.Errorf("%s: the schema has no %v", name, stale)
		}
	}
	for name := range coverage {
		if !described[name] {
			t.Errorf("the schema has no block %s", name)
		}
	}
}
