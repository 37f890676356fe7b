package convert

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func withEgress(egress string) string {
	return "kind: NetworkPolicy\nspec:\n  policyTypes: [Egress]\n  egress:\n  - " + egress + "\n"
}

func TestFilesAsPeopleSaveThemReadTheSame(t *testing.T) {
	for format, clean := range map[string]string{
		"k8s":         withEgress("to: [{ipBlock: {cidr: 10.0.0.0/8}}]"),
		"tool-json":   "{\n\t\"tool\": \"dig\",\n\t\"max_runtime_s\": 120,\n\t\"scope_cidr\": [\"10.0.0.0/8\"]\n}\n",
		"smokescreen": "version: v1\ndefault:\n  action: enforce\n  allowed_domains: [a.example]\n",
		"squid":       ".a.example\nb.example\n",
	} {
		want := string(must(imported(t, Import{Format: format}, clean)).Text)
		for _, variant := range []string{
			"\ufeff" + clean, strings.ReplaceAll(clean, "\n", "  \r\n\r\n"), strings.TrimSpace(clean), strings.ReplaceAll(clean, "a.example", "A.Example."),
			strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "120,", "120.0,"), must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		} {
			if got, err := imported(t, Import{Format: format}, variant); string(got.Text) != want || !strings.Contains(want, "allow") {
				t.Errorf("%q gives %v:\n%s\nwant:\n%s", variant, err, got.Text, want)
			}
		}
	}
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for n := range 20 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", n+1, strings.Repeat(fmt.Sprintf("*a%d,", n), 9))
	}
	for _, c := range []struct{ format, text, want string }{
		{"k8s", bomb, "aliases expanded"},
		{"k8s", "a: &a [*a]", "nested more than 64"},
		{"k8s", strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested more than 64"},
		{"tool-json", strings.Repeat("[", 1<<20), "max depth"},
		{"squid", strings.Repeat("a.example\n", 1<<19), "larger than 4 MiB"},
		{"k8s", "# nothing\n---\n", "is empty"},
		{"k8s", withEgress(""), ":5: this entry is empty"},
		{"k8s", withEgress("port: [{port: 80}]"), `:5: unknown key "port"`},
		{"k8s", withEgress("{ports: [{port: 80}], ports: []}"), "already defined"},
		{"k8s", withEgress("ports: [{port: 0}]"), "from 1 to 65535"},
		{"k8s", withEgress("ports: [{port: 080}]"), "leading zero"},
		{"k8s", withEgress("ports: [{port: 90, endPort: 80}]"), "swap them"},
		{"k8s", withEgress("ports: [{endPort: 80}]"), "needs a port"},
		{"k8s", withEgress("to: [{}]"), "a peer needs"},
		{"k8s", withEgress("to: [{ipBlock: {cidr: 10.0.0.5/8}}]"), "host bits"},
		{"k8s", withEgress(`to: [{ipBlock: {cidr: "::ffff:0:0/96"}}]`), "not a CIDR"},
		{"k8s", withEgress("to: [{ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/24]}}]"), "not a smaller part"},
		{"k8s", "kind: NetworkPolicy\nspec: {policyTypes: [Ingress], egress: [{}]}", "limits egress"},
		{"tool-json", `{"tool": "t", "deny_flag": ["-x"]}`, `unknown key "deny_flag"`},
		{"tool-json", `{"tool": "t", "kill_switch": {"on_outbound_dns": "true\n}"}}`, "write true or false"},
		{"tool-json", `{"tool": "t", "scope_cidr": ["${file(1)}"]}`, "is not an address"},
		{"smokescreen", "version: v1\ndefault: {action: enforce, allowed_domains: ['*']}", "not a domain glob"},
		{"smokescreen", "version: v1\ndefault: {allowed_domains: [a.example]}", "not an action"},
		{"squid", "acl a dstdomain a.example\nhttp_port 3128\n", ":2: this is not an entry"},
		{"squid", "acl a dstdomain a.example\nacl b dstdomain b.example\n", "second ACL"},
		{"squid", "a.example\n\x1b[2J\n", `:2: "\x1b[2J"`},
	} {
		if _, err := imported(t, Import{Format: c.format}, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80q: got %v, want %q", c.text, err, c.want)
		}
	}
}
