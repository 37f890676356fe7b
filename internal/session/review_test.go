package session

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"postern/internal/judge"
	"postern/internal/reason"
	"postern/rules"
)

func TestReloadThatDeniesOneNameOfASharedAddressCutsItsFlows(t *testing.T) {
	const both = `
		allow "both" {
		  domains = ["a.test", "b.test"]
		  ports   = [7000]
		}
		`
	for _, c := range []struct {
		what, stated, denied string
		opening              judge.Opening
		cut                  bool
	}{
		{what: "silent, the first name", denied: "a.test", cut: true},
		{what: "silent, the second name", denied: "b.test", cut: true},
		{what: "silent, another name", denied: "c.test"},
		{what: "nameless, the first name", opening: judge.Opaque, denied: "a.test", cut: true},
		{what: "nameless, the second name", opening: judge.Opaque, denied: "b.test", cut: true},
		{what: "nameless, another name", opening: judge.Opaque, denied: "c.test"},
		{what: "the name that it stated", opening: judge.TLS, stated: "a.test", denied: "a.test", cut: true},
	} {
		t.Run(c.what, func(t *testing.T) {
			s, _ := start(t, both)
			to := flowTo(7000)
			s.Pin(name("a.test"), to.Address, time.Minute)
			s.Pin(name("b.test"), to.Address, time.Minute)
			ask := func() Event {
				return s.Judge(s.Stating(s.About(judge.Direct, to), c.opening, judge.Host{Name: name(c.stated)}))
			}
			live, d := s.Admit(ask())
			if live == nil {
				t.Fatalf("refused: %+v", d)
			}
			defer live.Close()
			near, far := net.Pipe()
			live.Attach(near)
			live.Admitted(ask())
			go func() { _, _ = near.Write([]byte("x")) }()

			policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(both + `deny "one" { domains = ["` + c.denied + `"] }`)}})
			check(t, err)
			revoked := s.SetPolicy(policy)
			_, err = far.Read(make([]byte, 1))
			refusals, _ := s.Refusals()
			recorded := slices.ContainsFunc(refusals, func(r Refused) bool {
				return r.Reason == reason.Revoked && r.Rule == "one" && r.Name == name(c.denied)
			})
			if errors.Is(err, io.EOF) != c.cut || (revoked == 1) != c.cut || recorded != c.cut {
				t.Errorf("the far side read %v; %d revoked; refusals %+v", err, revoked, refusals)
			}
			if now := ask(); (now.Verdict != rules.Allow) != c.cut {
				t.Errorf("a new flow: %+v", now.Decision)
			}
		})
	}
}
