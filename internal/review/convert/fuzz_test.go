package convert

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"postern/rules"
)

// fuzzImport requires a policy that loads, that holds only the blocks which the
// format can ask for, and that is the same if the file was saved on Windows.
func fuzzImport(f *testing.F, format string, blocks []string, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		result, err := imported(t, Import{Format: format}, text)
		if err != nil {
			if slices.Contains(seeds, text) || strings.ContainsFunc(err.Error(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
				t.Errorf("a seed is refused, or this is not plain text: %q", err)
			}
			return
		}
		policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"imported.hcl": result.Text}})
		if err != nil {
			t.Fatalf("%v in\n%s", err, result.Text)
		}
		for _, setting := range policy.Outline().Settings {
			if !slices.Contains(blocks, setting.Block[0]) {
				t.Errorf("the file has written a %s block:\n%s", setting.Block[0], result.Text)
			}
		}
		if utf8.ValidString(text) && !strings.ContainsAny(text, "\r\ufeff") {
			if again, err := imported(t, Import{Format: format}, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")); !bytes.Equal(again.Text, result.Text) {
				t.Errorf("saved on Windows it gives %v:\n%s\nand not:\n%s", err, again.Text, result.Text)
			}
		}
	})
}

func FuzzImportKubernetes(f *testing.F) {
	fuzzImport(f, "k8s", []string{"dns"},
		withEgress("to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]\n    ports: [{port: 80, endPort: 90}, {protocol: UDP, port: 53}]"),
		"kind: List\nitems:\n- {kind: NetworkPolicy, metadata: {name: \"a${b}\\n\"}, spec: {egress: [&a {}, *a]}}\n")
}

func FuzzImportTool(f *testing.F) {
	fuzzImport(f, "tool-json", []string{"tool", "kill_switch"}, `{"tool": "ping_host", "scope_cidr": ["10.20.0.0/24"], "deny_flags": ["-f", "--p=${x}\""],
"max_runtime_s": 30, "seccomp_profile": "p.json", "kill_switch": {"on_outbound_dns": true, "on_token_budget_exceeded": 512}}`)
}

func FuzzImportSmokescreen(f *testing.F) {
	fuzzImport(f, "smokescreen", nil,
		"version: v1\ndefault: {action: enforce, allowed_domains: [a.example, '*.b.example']}\nglobal_allow_list: [c.example]\nglobal_deny_list: ['*.example']\n")
}

func FuzzImportSquid(f *testing.F) {
	fuzzImport(f, "squid", nil, "# mirrors\n.a.example\nb.example # exact\n*.c.example\n192.0.2.1\n", "acl good dstdomain -n .a.example b.example\n")
}
