package rules

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func load(tb testing.TB, source string, in Input) (*Policy, error) {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "p.hcl")
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		tb.Fatal(err)
	}
	in.Paths = []string{path}
	return Load(in)
}

func mustLoad(tb testing.TB, source string, in Input) *Policy {
	tb.Helper()
	p, err := load(tb, source, in)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

// ask judges a question such as "tcp 443 a.example 192.0.2.1 from=10.0.0.1" or "dns a.example".
func ask(tb testing.TB, p *Policy, question string) string {
	tb.Helper()
	words := strings.Fields(question)
	f := Flow{Protocol: map[string]Protocol{"tcp": TCP, "udp": UDP, "icmp": ICMP, "gre": 47}[words[0]]}
	for _, word := range words[1:] {
		port, notPort := strconv.ParseUint(word, 10, 16)
		a, notAddress := netip.ParseAddr(word)
		switch source, isSource := strings.CutPrefix(word, "from="); {
		case isSource:
			f.Source = netip.MustParseAddr(source)
		case word == "own":
			f.Own = true
		case word == "unpinned":
			f.Unpinned = true
		case notPort == nil:
			f.Port = uint16(port)
		case notAddress == nil:
			f.Address = a
		default:
			var err error
			if f.Name, err = ParseName(word); err != nil {
				tb.Fatal(err)
			}
		}
	}
	d := p.Decide(f)
	if words[0] == "dns" {
		d = p.DecideLookup(f)
	}
	answer := strings.TrimSpace(fmt.Sprint(d.Verdict, " ", d.Reason, " ", d.Rule))
	if d.DryRun {
		answer += " dry"
	}
	return answer
}

// expect checks lines of the form "question => verdict reason rule".
func expect(t *testing.T, p *Policy, table string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(table)) {
		question, want, _ := strings.Cut(line, "=>")
		if got := ask(t, p, question); got != strings.TrimSpace(want) {
			t.Errorf("%s: got %q, want %q", strings.TrimSpace(question), got, strings.TrimSpace(want))
		}
	}
}
