package convert

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"postern/internal/review/explain"
	"postern/rules"
)

func verdicts(t *testing.T, source string, results []Result, targets ...string) string {
	t.Helper()
	texts := map[string][]byte{}
	for i, r := range results {
		texts[fmt.Sprint(i)] = r.Text
	}
	policy := must(rules.Load(rules.Input{Texts: texts}))
	var words []string
	for _, target := range targets {
		words = append(words, must(explain.For(policy).Explain(explain.Question{Target: target, Source: source})).Verdict)
	}
	return strings.Join(words, " ")
}

func TestWholeSquidConf(t *testing.T) {
	r := must(imported(t, Import{Format: "squid"}, `
		acl localnet src 10.0.0.0/8 fc00::/7 # ours
		acl SSL_ports port 443
		acl Safe_ports port 80 443 \
		  1025-65535
		acl good dstdomain .a.example
		acl vip dstdomain vip.bad.a.example
		acl bad dstdomain .bad.a.example
		acl office time 9:00-17:00
		acl games dstdomain .games.example
		http_access deny !Safe_ports
		http_access deny CONNECT !SSL_ports
		http_access allow localhost manager
		http_access deny manager
		http_access deny to_linklocal
		http_access allow vip
		http_access deny bad
		http_access allow games office
		http_access allow localnet good
		http_access deny all
		http_port 3128`))
	if got := verdicts(t, "10.1.1.1", []Result{r}, "x.a.example:443", "http://a.example/", "vip.bad.a.example:443", "bad.a.example:443", "a.example:22", "games.example:443"); got != "allow allow allow deny deny deny" {
		t.Errorf("%s\n%s", got, r.Text)
	}
	if got := verdicts(t, "192.0.2.1", []Result{r}, "a.example:443", "vip.bad.a.example:443"); got != "deny allow" {
		t.Errorf("%s\n%s", got, r.Text)
	}
	if notes := strings.Join(r.Notes, "\n"); !strings.Contains(notes, ":18: left out this allow: postern cannot say what office matches") || !strings.Contains(notes, "http_port") {
		t.Error(notes)
	}
}

// The twin is Squid's own rule: the first line whose ACLs all match decides.
func TestSquidConfIsNeverWidened(t *testing.T) {
	type request struct {
		name, source string
		port         uint16
		lucky        bool
	}
	const head = "acl a dstdomain .a.example\nacl b dstdomain b.a.example c.example\nacl lan src 10.0.0.0/8\nacl pc src 10.0.0.1\nacl tls port 443\nacl low port 1-1024\nacl luck random 1/2\n"
	acls := map[string]func(request) bool{
		"a": func(r request) bool { return strings.HasSuffix("."+r.name, ".a.example") }, "b": func(r request) bool { return r.name == "b.a.example" || r.name == "c.example" },
		"lan": func(r request) bool { return strings.HasPrefix(r.source, "10.") }, "pc": func(r request) bool { return r.source == "10.0.0.1" },
		"tls": func(r request) bool { return r.port == 443 }, "low": func(r request) bool { return r.port <= 1024 },
		"luck": func(r request) bool { return r.lucky }, "CONNECT": func(request) bool { return true },
	}
	names, allowed := strings.Fields("a b a b lan pc tls low luck CONNECT"), 0
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 1))
		text, lines := head, [][]string{}
		for range 1 + random.IntN(4) {
			line := []string{[]string{"allow", "deny"}[random.IntN(2)]}
			for range 1 + random.IntN(2) {
				line = append(line, []string{"", "", "!"}[random.IntN(3)]+names[random.IntN(len(names))])
			}
			text, lines = text+"http_access "+strings.Join(line, " ")+"\n", append(lines, line)
		}
		result := must(imported(t, Import{Format: "squid"}, text))
		policy := must(rules.Load(rules.Input{Texts: map[string][]byte{"p": result.Text}}))
		for n := range 4 * 3 * 3 * 2 {
			r := request{strings.Fields("a.example b.a.example c.example d.example")[n%4], strings.Fields("10.0.0.1 10.0.0.2 192.0.2.1")[n/4%3], []uint16{80, 443, 8443}[n/12%3], n < 36}
			d := policy.Decide(rules.Flow{Source: netip.MustParseAddr(r.source), Name: must(rules.ParseName(r.name)), Port: r.port, Protocol: rules.TCP})
			if d.Verdict != rules.Allow || d.Inspect == rules.InspectAll { // which is no tunnel
				continue
			}
			allowed++
			first := slices.IndexFunc(lines, func(line []string) bool {
				return !slices.ContainsFunc(line[1:], func(word string) bool { return acls[strings.TrimPrefix(word, "!")](r) == (word[0] == '!') })
			})
			if first < 0 || lines[first][0] != "allow" {
				t.Fatalf("%+v is refused by\n%s\nbut not by\n%s", r, text, result.Text)
			}
		}
	}
	if allowed < 2000 {
		t.Errorf("only %d requests were allowed", allowed)
	}
}

func TestImportsFitTogether(t *testing.T) {
	results := []Result{
		must(imported(t, Import{Format: "squid"}, "a.example\rb.example:8443\r203.0.113.7\r10.0.0.0/24\r[2001:db8::1]:22\r")),
		must(imported(t, Import{Format: "squid"}, "c.example\n")),
		must(imported(t, Import{Format: "srt"}, `{"network": {"allowedDomains": ["*.d.example", "e.example:443", "localhost:3000"], "deniedDomains": ["bad.d.example", "*:25"]},
			"filesystem": {"denyRead": ["~/.ssh"], "allowWrite": [".", "/tmp", "src/*.ts"], "denyWrite": [".env"]}, "ignoreViolations": {}}`)),
	}
	allowed := []string{"a.example:443", "b.example:8443", "203.0.113.7:443", "10.0.0.9:80", "[2001:db8::1]:22", "c.example:80", "x.d.example:22", "e.example:443"}
	refused := []string{"b.example:443", "203.0.113.7:22", "d.example:443", "e.example:80", "bad.d.example:443", "x.d.example:25"}
	if yes, no := verdicts(t, "", results, allowed...), verdicts(t, "", results, refused...); strings.Contains(yes, "deny") || strings.Contains(no, "allow") {
		t.Errorf("%s, and %s", yes, no)
	}
	files := must(rules.Load(rules.Input{Texts: map[string][]byte{"p": results[2].Text}})).Sandbox()
	if got := fmt.Sprint(files.Write, files.Hide, files.Protect, len(results[2].Notes)); got != "[.] [~/.ssh] [.env] 6" {
		t.Error(got, results[2].Notes)
	}
}
