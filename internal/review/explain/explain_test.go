package explain

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"postern/rules"
)

const example = `allow "docs" { domains = ["docs.test", "*.wild.test"] }
deny "bad" { domains = ["bad.wild.test"] }
kill "trap" { domains = ["trap.test"] }
ask "maybe" { domains = ["maybe.test"] }
allow "lab" { cidrs = ["198.51.100.0/24"] }
allow "api" {
  domains = ["api.test"]
  methods = ["GET"]
  paths   = ["/v1/**"]
}
deny "admin" {
  domains = ["panel.wild.test"]
  paths   = ["/admin/**"]
  ports   = [8443]
}
allow "builders" {
  domains = ["build.test"]
  sources = ["10.77.0.0/28"]
}
secret "token" {
  env     = "TOKEN"
  domains = ["api.test"]
}
dns {
  zone "lab.internal" { records = { "files.lab.internal" = ["198.51.100.5"] } }
}`

func load(t *testing.T, text string) *rules.Policy {
	t.Helper()
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(text)}})
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func ask(t *testing.T, policy *rules.Policy, q Question) Answer {
	t.Helper()
	a, err := For(policy).Explain(q)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestAnswerNamesVerdictReasonAndRule(t *testing.T) {
	policy := load(t, example)
	for q, want := range map[Question]string{
		{Target: "docs.test:443"}:                                                        "allow allow_rule docs",
		{Target: "dns://docs.test"}:                                                      "allow allow_rule docs",
		{Target: "docs.test:22"}:                                                         "deny no_rule",
		{Target: "other.test:443"}:                                                       "deny no_rule",
		{Target: "bad.wild.test:443"}:                                                    "deny deny_rule bad",
		{Target: "trap.test:443"}:                                                        "kill kill_rule trap",
		{Target: "maybe.test:443"}:                                                       "ask ask_rule maybe",
		{Target: "udp://198.51.100.9:123"}:                                               "allow allow_rule lab",
		{Target: "icmp://203.0.113.1"}:                                                   "deny no_rule",
		{Target: "files.lab.internal:22"}:                                                "allow allow_rule lab",
		{Target: "docs.test:443", ResolvesTo: "10.0.0.1"}:                                "deny private_address docs",
		{Target: "build.test:443", Source: "10.77.0.5"}:                                  "allow allow_rule builders",
		{Target: "build.test:443", Source: "10.77.0.99"}:                                 "deny no_rule",
		{Target: "GET https://api.test/v1/a"}:                                            "allow allow_rule api",
		{Target: "POST https://api.test/v1/a"}:                                           "deny request_not_allowed api",
		{Target: "GET https://api.test/v2"}:                                              "deny request_not_allowed api",
		{Target: "GET https://panel.wild.test:8443/admin/x", ResolvesTo: "198.51.100.7"}: "deny deny_rule admin",
		{Target: "GET https://panel.wild.test:8443/public", ResolvesTo: "198.51.100.7"}:  "allow allow_rule lab",
	} {
		a := ask(t, policy, q)
		if got := strings.TrimSpace(a.Verdict + " " + a.Reason + " " + a.Rule); got != want || a.Why == "" {
			t.Errorf("%+v: want %s, got\n%s", q, want, a)
		}
	}
}

func TestTextSaysWhyAndWhatIsLeftOpen(t *testing.T) {
	policy := load(t, example)
	for _, c := range []struct {
		Question
		has   []string
		lacks string
	}{
		{Question{Target: "docs.test:443"}, []string{"docs at p.hcl:1", "not inspected", ": wins", "ask again with --resolves-to"}, "to allow"},
		{Question{Target: "docs.test:443", ResolvesTo: "203.0.113.1"}, []string{": wins"}, "note:"},
		{Question{Target: "docs.test:443", ResolvesTo: "10.0.0.1"}, []string{"to resolves_to in rule", "the lookup's answer is withheld"}, "wins"},
		{Question{Target: "bad.wild.test:443"}, []string{"loses, since deny beats allow"}, "tls:"},
		{Question{Target: "docs.test:22"}, []string{"only for the ports 80, 443", "to allow:"}, "match:"},
		{Question{Target: "wild.test:443"}, []string{"a wildcard covers only the names below it"}, "match:"},
		{Question{Target: "a.docs.test:443"}, []string{"a name without *. does not cover those below it"}, "match:"},
		{Question{Target: "build.test:443"}, []string{"only for the sources 10.77.0.0/28"}, "match:"},
		{Question{Target: "api.test:443"}, []string{"must trust postern's CA", "each request is judged too"}, "near:"},
		{Question{Target: "GET https://api.test/v1/a"}, []string{"secrets:  token"}, "each request is judged too"},
		{Question{Target: "POST https://api.test/v1/a"}, []string{"only for GET on /v1/**", "must trust postern's CA"}, "secrets:"},
		{Question{Target: "127.0.0.1:8080"}, []string{"the loopback is the command's own"}, "match:"},
	} {
		a := ask(t, policy, c.Question)
		text := a.String()
		missing := slices.DeleteFunc(c.has, func(part string) bool { return strings.Contains(text, part) })
		if len(missing) > 0 || strings.Contains(text, c.lacks) || !strings.HasPrefix(text, a.Verdict+" "+c.Target+"\n") {
			t.Errorf("%+v must have %q, and not %q:\n%s", c.Question, missing, c.lacks, text)
		}
	}
}

func TestMatchesComeStrongestFirstAndTheTextIsBounded(t *testing.T) {
	text := `deny "z" { domains = ["a.test"] }` + "\n" + `deny "y" { domains = ["a.test"] }` + "\n"
	for i := range maxShown {
		text += fmt.Sprintf("allow \"a%02d\" { domains = [\"a.test\"] }\n", i)
	}
	a := ask(t, load(t, text), Question{Target: "a.test:443"})
	if m := a.Matches; len(m) != maxShown+2 || m[0].Rule != "y" || !m[0].Won || m[1].Rule != "z" || m[1].Won || m[2].Rule != "a00" {
		t.Errorf("got %+v", m)
	}
	if text := a.String(); strings.Count(text, "match:") != maxShown+1 || !strings.Contains(text, "and 2 more") {
		t.Errorf("got\n%s", text)
	}
}

func TestBadQuestionSaysWhatIsWrong(t *testing.T) {
	policy := load(t, example)
	for q, want := range map[Question]string{
		{Target: "docs.test:99999"}:                            "99999",
		{Target: "docs.test:443", Source: "builder"}:           `--source "builder" is not an address`,
		{Target: "docs.test:443", ResolvesTo: "other.test"}:    `--resolves-to "other.test" is not an address`,
		{Target: "203.0.113.1:443", ResolvesTo: "203.0.113.2"}: "--resolves-to is for a name",
	} {
		if _, err := For(policy).Explain(q); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %s", q, err, want)
		}
	}
}
