package rules

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestErrorShowsFileLineSnippetAndFix(t *testing.T) {
	_, err := load(t, "allow \"a\" {\r\n\tdomains = [\"https://a.example/x\"] # \x1b[2J\r\n}\r\n", Input{})
	const want = `p.hcl:2:13: "https://a.example/x" is a URL, not a name
  2 |   domains = ["https://a.example/x"] # \x1b[2J
    |              ^^^^^^^^^^^^^^^^^^^^^
  fix: write "a.example"`
	if err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	rule := func(lines ...string) string { return "allow \"a\" {\n" + strings.Join(lines, "\n") + "\n}\n" }
	const name, cidr = `domains = ["a.example"]`, `cidrs = ["10.0.0.0/8"]`
	bomb, chain := "locals {\na0 = [1, 2]\n", "locals {\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d = concat(local.a%d, local.a%d)\n", i+1, i, i)
		chain += fmt.Sprintf("a%d = local.a%d\n", i, i+1)
	}
	for _, c := range [][2]string{
		{rule(), "neither domains nor cidrs"},
		{rule(name, cidr), "not both"},
		{rule(`domains = []`), "list is empty"},
		{rule(`domains = null`), "null is not a value"},
		{rule(`domains = "a.example"`), `write ["a.example"]`},
		{rule(`domains = [a.example]`), `put it in quotes: "a.example"`},
		{rule(`domains = [["a.example"]]`), "concat(list, list)"},
		{rule(`domains = ["a.example:22"]`), "ports = [22]"},
		{rule(`domains = [".a.example"]`), `"*.a.example"`},
		{rule(`domains = ["a*.example"]`), "whole first label"},
		{rule(`domains = ["10.0.0.1"]`), "is an address"},
		{rule(`domains = ["${local.a}"]`), "no templates"},
		{rule(`domains = [for x in ["a"] : x]`), "cannot hold this expression"},
		{rule(`domains = upper("a")`), "cannot hold this expression"},
		{rule(`domains = local.missing`), "no local.missing"},
		{rule(`domains = [“a.example”]`), "quot"},
		{rule(`Domains = ["a.example"]`), `did you mean "domains"?`},
		{rule(`cidrs = ["10.0.0.5/24"]`), `write "10.0.0.0/24"`},
		{rule(`cidrs = ["a.example"]`), "is a name"},
		{rule(`cidrs = ["010.0.0.1"]`), "not an address"},
		{rule(cidr, `except = ["a.example"]`), "is a name"},
		{rule(name, `ports = [80-90]`), `"8000-8100"`},
		{rule(name, `ports = [80.5]`), "is not a port"},
		{rule(name, `ports = [1e999999999]`), "plain number"},
		{rule(name, `ports = [65536]`), "not a port"},
		{rule(name, `ports = [0]`), "not a port"},
		{rule(name, `ports = ["90-80"]`), `write "80-90"`},
		{rule(name, `ports = [true]`), "found true or false"},
		{rule(name, `protocols = ["https"]`), "not a protocol"},
		{rule(cidr, `protocols = ["icmp"]`, `ports = [1]`), "icmp has no ports"},
		{rule(cidr, `resolves_to = ["10.0.0.0/8"]`), "resolves_to belongs"},
		{rule(name, `direct_dns = true`), "direct_dns belongs"},
		{rule(cidr, `direct_dns = true`, `ports = [22]`), "no effect"},
		{rule(cidr, `direct_dns = "true"`), "without quotes"},
		{rule(name) + `deny "a" { domains = ["b.example"] }`, `a second rule named "a"`},
		{`allow { domains = ["a.example"] }`, "exactly one label"},
		{`allow "a\n" "b" {}`, "exactly one label"},
		{`allow "a\u001bb" { domains = ["a.example"] }`, "cannot be shown"},
		{"kill_switch {}\nkill_switch {}", "a second kill_switch block"},
		{"dns {}\ndns {}", "a second dns block"},
		{"locals {}\nlocals {}", "a second locals block"},
		{"locals {\nx {}\n}", "unknown block"},
		{`dns = {}`, "is a block"},
		{`dns { upstreams = ["dns.example"] }`, "address of a resolver"},
		{"dns {\nzone \"a\" {}\n}", "no source of answers"},
		{"dns {\nzone \"a\" { records = { b = [\"10.0.0.1\"] } }\n}", `"b.a"`},
		{"dns {\nzone \"a\" { records = { \"b.a\" = [\"10.0.0.1\"], \"B.a\" = [\"10.0.0.2\"] } }\n}", "a second record"},
		{`filesystem { read = ["$HOME/x"] }`, "does not expand"},
		{`environment { pass = ["A=b"] }`, "not the name of a variable"},
		{"# note\rdeny \"a\" { domains = [\"*\"] }\n", "p.hcl:1:7: this line ends in a carriage return"},
		{`client "a" { mac = "52:54:00" }`, "not a hardware address"},
		{`client "a" { groups = ["g"] }`, "has no mac"},
		{`client "a" { mac = "52:54:00:00:00:AB" }` + "\n" + `client "b" { mac = "52-54-00-00-00-ab" }`, "a second client with"},
		{`inbound "a" { ports = [22] }`, "has no from"},
		{`upstream { proxy = "socks5://user:hunter2@a.example" }`, "is not the URL of an HTTP proxy"},
		{`filesystem { hide = ["["] }`, "not a pattern"},
		{`version = 2`, "policy version 2"},
		{"locals {\na = local.b\nb = local.a\n}", "defined by itself"},
		{bomb + "}", "expands to more than"},
		{chain + "}", "more than 32 deep"},
		{"a = " + strings.Repeat("[", 200_000), "nest more than 32"},
		{"a = " + strings.Repeat("[)", 100_000), "nest more than 32"},
		{"a = " + strings.Repeat("!", 200_000) + "true", "no operators"},
		{strings.Repeat(" ", maxBytes+1), "larger than 8 MiB"},
		{strings.Repeat("\n", 8_000_000), "mostly empty lines"},
		{strings.Repeat("  \n", 2_600_000), "mostly empty lines"},
		{strings.Repeat("\x01", 8_000_000), "control characters"},
		{"x = [" + strings.Repeat("#\n", 4_000_000), "mostly empty lines"},
		{"/* # */" + strings.Repeat(",", 8_000_000), "punctuation"},
		{`x = "${` + strings.Repeat("a.", 4_000_000), "punctuation"},
		{`x = "` + strings.Repeat("%", 8_000_000), "punctuation"},
	} {
		_, err := load(t, c[0], Input{})
		if err == nil || !strings.Contains(err.Error(), c[1]) || !strings.Contains(err.Error(), "p.hcl:") || len(err.Error()) > 4000 {
			t.Errorf("%.80q: got %.500v, want %q", c[0], err, c[1])
		}
	}
}

func TestDensePoliciesAreNotTakenForFiller(t *testing.T) {
	var list strings.Builder
	for i := range 1 << 16 {
		fmt.Fprintf(&list, `"10.%d.%d.1",`, i>>8, i&255)
	}
	mustLoad(t, strings.Repeat("#"+strings.Repeat("-", 100)+"\n\n", 5000)+`allow "a" { cidrs = [`+list.String()+"] }", Input{})
}

func TestFolderIsOnePolicy(t *testing.T) {
	dir := t.TempDir()
	if _, err := Load(Input{Paths: []string{dir}}); !errors.As(err, new(*fs.PathError)) {
		t.Errorf("an empty folder: got %v", err)
	}
	for name, source := range map[string]string{
		"a.hcl":    `allow "web" { domains = local.names }`,
		"b.HCL":    `locals { names = ["a.example"] }`,
		".#a.hcl":  "junk",
		"notes.md": "junk",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	p, err := Load(Input{Paths: []string{dir, filepath.Join(dir, "a.hcl")}})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, p, "tcp 443 a.example => allow allow_rule web")
	if got := p.Position("web"); got != filepath.Join(dir, "a.hcl")+":1:1" {
		t.Errorf("position: got %q", got)
	}
}
