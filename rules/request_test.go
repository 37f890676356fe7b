package rules

import (
	"fmt"
	"strings"
	"testing"
)

func TestRequestsAreJudged(t *testing.T) {
	p, err := Load(Input{Paths: []string{"testdata/v1-requests.hcl"}})
	if err != nil {
		t.Fatal(err)
	}
	for question, want := range map[string]string{
		"docs.example.com 443":                                        "allow docs 2",
		"docs.example.com 443 GET /acme/widgets/a/b":                  "allow docs 2",
		"docs.example.com 80 HEAD /a.txt":                             "allow docs 2",
		"docs.example.com 443 POST /acme/widgets/a":                   "deny docs 0",
		"docs.example.com 443 get /acme/widgets/a":                    "deny docs 0",
		"docs.example.com 443 GET /acme%2Fwidgets/a":                  "deny docs 0",
		"docs.example.com 443 GET /a/a.txt":                           "deny docs 0",
		"git.example.com 443 GET /acme/a.git/info/refs":               "allow repo 2",
		"git.example.com 443 POST /acme/a/git-upload-pack":            "allow repo 2",
		"git.example.com 443 GET /acme/a.git/info/refs push":          "deny repo 0",
		"git.example.com 443 POST /acme/a/git-receive-pack":           "deny repo 0",
		"git.example.com 443 GET /acme/widgets/info/refs push":        "allow repo 2",
		"git.example.com 443 POST /acme/widgets.git/git-receive-pack": "allow repo 2",
		"git.example.com 443 GET /evil/a/info/refs":                   "deny repo 0",
		"www.site.example 22":                                         "allow site 0",
		"www.site.example 443":                                        "allow site 2",
		"www.site.example 443 udp":                                    "deny  0",
		"cdn.site.example 443 udp":                                    "allow site 0",
		"www.site.example 443 GET /admin/a":                           "allow site 2",
		"www.site.example 443 POST /admin/a":                          "deny admin 0",
		"www.site.example 443 post //admin;x%2Fa":                     "deny admin 0",
		"api.site.example 443":                                        "allow site 1",
		"a.example.org 443":                                           "ask rest 0",
		"a.example.org 22":                                            "deny  0",
	} {
		f := Flow{Protocol: TCP, Push: strings.HasSuffix(question, " push")}
		_, _ = fmt.Sscan(question, &f.Name.text, &f.Port, &f.Method, &f.Path)
		if f.Method == "udp" {
			f.Protocol, f.Method = UDP, ""
		}
		if d := p.Decide(f); fmt.Sprint(d.Verdict, " ", d.Rule, " ", d.Inspect) != want {
			t.Errorf("%s: got %+v, want %s", question, d, want)
		}
	}
	for name, want := range map[string]Verdict{"www.site.example": Allow, "docs.example.com": Allow, "a.example.org": Ask} {
		if d := p.DecideLookup(Flow{Name: Name{name}}); d.Verdict != want {
			t.Errorf("lookup of %s: got %+v", name, d)
		}
	}
	for path, want := range map[string]Verdict{"/api/chat": Allow, "/api/pull": Deny} {
		if d := p.DecideHostPort(Flow{Port: 11434, Method: "POST", Path: path}); d.Verdict != want {
			t.Errorf("%s: got %+v", path, d)
		}
	}
}

func TestLimitsThatCannotHoldAreRefused(t *testing.T) {
	rule := func(kind string, lines ...string) string {
		return kind + " \"a\" {\n" + strings.Join(lines, "\n") + "\n}\n"
	}
	const name = `domains = ["a.example"]`
	for source, want := range map[string]string{
		rule("allow", `cidrs = ["::/0"]`, `methods = ["GET"]`):                    "needs domains",
		rule("allow", name, `paths = ["/a"]`, `protocols = ["udp"]`):              "only over tcp",
		rule("allow", name, `paths = ["/a"]`, `inspect = false`):                  "without inspection",
		rule("allow", name, `paths = ["/a"]`, `git = { fetch = ["a/b"] }`):        "of its own",
		rule("allow", name, `paths = ["a"]`):                                      "begin with /",
		rule("allow", name, `paths = ["/a?b=1"]`):                                 "query",
		rule("allow", name, `paths = ["/a/../b"]`):                                "dot segment",
		rule("allow", name, `methods = ["*"]`):                                    "leave methods out",
		rule("allow", name, `git = { pull = ["a/b"] }`):                           "fetch, push",
		rule("allow", name, `git = { fetch = ["https://a.example/b"] }`):          "host in domains",
		rule("allow", name, `timeout_s = 5`):                                      "belongs in an ask rule",
		rule("ask", name, `methods = ["GET"]`):                                    "does not belong",
		rule("secret", name):                                                      "no env",
		rule("secret", `env = "A"`, `domains = ["*"]`):                            "any server",
		rule("secret", `env = "A"`, name, `headers = ["Host"]`):                   "not a header",
		rule("host_port", `methods = ["GET"]`):                                    "no port",
		rule("host_port", `port = 80`, `methods = ["GET"]`) + `host_port "80" {}`: "pointless",
	} {
		if _, err := load(t, source, Input{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}
