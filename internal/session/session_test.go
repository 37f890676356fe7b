package session

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/rules"
)

func start(t *testing.T, source string) (s *Session, kills *int) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "p.hcl")
	check(t, os.WriteFile(path, []byte(source), 0o600))
	policy, err := rules.Load(rules.Input{Paths: []string{path}})
	check(t, err)
	log, err := audit.Open(os.DevNull, audit.Options{})
	check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	kills = new(int)
	s, err = Start(Config{ID: "s", Policy: policy, Log: log, Own: new(address.Own), OnKill: func() { *kills++ }})
	check(t, err)
	return s, kills
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func name(text string) rules.Name {
	n, _ := rules.ParseName(text)
	return n
}

func flowTo(port uint16) rules.Flow {
	return rules.Flow{Address: netip.MustParseAddr("203.0.113.1"), Port: port, Protocol: rules.TCP}
}

// unread judges a flow before its client has sent a byte.
func unread(s *Session, f rules.Flow) Event { return s.Judge(s.About(judge.Direct, f)) }

func TestPinOutlivesItsTTLByTheGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, `allow "a" { domains = ["a.test", "b.test"] }`)
		f := flowTo(443)
		s.Pin(name("a.test"), f.Address, time.Minute)
		s.Pin(name("a.test"), f.Address, 0)
		time.Sleep(16*time.Minute - time.Second)
		if e := unread(s, f); e.Verdict != rules.Allow {
			t.Errorf("within the grace period: %+v", e.Decision)
		}
		time.Sleep(2 * time.Second)
		pinned := unread(s, f)
		s.Pin(name("b.test"), f.Address, 0) // so that a client gets as far as stating a name
		f.Name = name("a.test")
		if stated := s.Judge(s.Stating(s.About(judge.Direct, flowTo(443)), judge.TLS, judge.Host{Name: f.Name})); pinned.Verdict != rules.Deny || stated.Reason != rules.ReasonNameMismatch || s.Pinned(f.Name) != nil {
			t.Errorf("after it: %+v, %+v", pinned.Decision, stated.Decision)
		}
	})
}

func TestPinsAreBounded(t *testing.T) {
	s, _ := start(t, "")
	for i := range 2 * maxPinnedNames {
		a := netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
		s.Pin(name(fmt.Sprint("n", i, ".test")), a, 0)
		s.Pin(name("rotating.test"), a, 0)
	}
	if names, addresses := s.pins.byName.Len(), len(s.pins.byAddress); names != maxPinnedNames || addresses >= maxPinnedNames {
		t.Errorf("%d names and %d addresses", names, addresses)
	}
	if got := len(s.Pinned(name("rotating.test"))); got != maxPinsPerName {
		t.Errorf("%d pins for one name", got)
	}
}

func TestManyNamesOfOneAddressAreSampledAsTheyChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const allow = `allow "all" {
			  domains = ["*.test"]
			  ports   = [22]
			}
			`
		s, _ := start(t, allow+`deny "b" { domains = ["b.test"] }`)
		a := flowTo(22).Address
		s.pins = newPins(map[rules.Name][]netip.Addr{name("listed.test"): {a}})
		decides := func(when, rule string, names int) {
			t.Helper()
			if e := unread(s, flowTo(22)); e.Rule != rule || len(e.Question.Pinned) != names || names > fewNames && e.Question.Sample != unread(s, flowTo(23)).Question.Sample {
				t.Errorf("%s: %+v, among %d names", when, e.Decision, len(e.Question.Pinned))
			}
		}
		pinMany := func(n int) {
			for i := range n {
				s.Pin(name(fmt.Sprint("n", i, ".test")), a, time.Hour)
			}
		}
		pinMany(100)
		decides("at first", "all", 101)
		s.Pin(name("b.test"), a, 0)
		pinMany(200)
		decides("with a denied name among them", "b", 202)
		time.Sleep(pinGrace)
		decides("once that has expired", "all", 201)
		s.Pin(name("b.test"), a, 0)
		pinMany(maxPinnedNames)
		decides("once it is pushed out", "all", maxPinnedNames+1)
		next, _ := start(t, allow+`deny "n7" { domains = ["n7.test"] }`)
		s.SetPolicy(next.Policy())
		decides("after a reload", "n7", maxPinnedNames+1)
		if unread(s, flowTo(22)).Question.Sample == nil {
			t.Error("each name is judged")
		}
		time.Sleep(2 * time.Hour)
		decides("with only the listed name", "all", 1)
	})
}

func TestFlowThatStatesNoNameGetsTheWorstOfItsNames(t *testing.T) {
	s, _ := start(t, `
		allow "all" {
		  domains = ["*.test"]
		  ports   = [22, 443]
		}
		deny "b" {
		  domains = ["b.test"]
		  ports   = [22, 443]
		}`)
	s.Pin(name("a.test"), flowTo(0).Address, 0)
	s.Pin(name("b.test"), flowTo(0).Address, 0)
	if silent, stating := unread(s, flowTo(22)), unread(s, flowTo(443)); silent.Rule != "b" || stating.Rule != "all" {
		t.Errorf("got %+v and %+v", silent.Decision, stating.Decision)
	}
}

func TestNothingIsAllowedAfterAKill(t *testing.T) {
	s, kills := start(t, "")
	allowed := Decided(audit.Flow, rules.Decision{Verdict: rules.Allow})
	live, _ := s.Open(allowed)
	s.Record(Decided(audit.Flow, rules.Decision{Verdict: rules.Kill, DryRun: true}))
	if s.Record(allowed).Verdict != rules.Allow || live.Context().Err() != nil {
		t.Error("a dry run ended something")
	}
	for _, rule := range []string{"first", "second"} {
		s.Record(Decided(audit.Flow, rules.Decision{Verdict: rules.Kill, Rule: rule}))
	}
	late, _ := s.Open(allowed)
	if *kills != 1 || s.Killed().Rule != "first" || s.Record(allowed).Reason != reason.Killed || late != nil || live.Context().Err() == nil {
		t.Errorf("%d kills, by %q; a new flow: %v", *kills, s.Killed().Rule, late)
	}
}

func TestOpenSocketsAreBounded(t *testing.T) {
	s, _ := start(t, "")
	var last *Flow
	for range maxSockets {
		last, _ = s.Open(Event{})
	}
	if f, d := s.Open(Event{}); f != nil || d.Reason != reason.Limit {
		t.Errorf("past the limit: %+v", d)
	}
	last.Close()
	if f, d := s.Open(Event{}); f == nil {
		t.Errorf("with room again: %+v", d)
	}
}

// A killed command's kernel closes its sockets politely, and may do so before the kill has reached its flows.
func TestKilledClientsGoodbyeIsNotPassedOn(t *testing.T) {
	for way, goodbye := range map[string]func(*Flow, *net.TCPConn){
		"a half-close": func(f *Flow, conn *net.TCPConn) { _ = f.CloseWrite(conn) },
		"a close":      func(f *Flow, _ *net.TCPConn) { f.release(false) },
	} {
		for _, want := range []error{io.EOF, syscall.ECONNRESET} {
			s, _ := start(t, `allow "a" { cidrs = ["203.0.113.1"] }`)
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
			check(t, err)
			near, err := net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
			check(t, err)
			far, err := listener.Accept()
			check(t, errors.Join(err, listener.Close()))
			f, _ := s.Admit(unread(s, flowTo(7)))
			f.Attach(near)
			s.config.OnKill = func() { goodbye(f, near) }
			if errors.Is(want, io.EOF) {
				goodbye(f, near)
			} else {
				s.Record(Decided(audit.Flow, rules.Decision{Verdict: rules.Kill}))
			}
			if _, err := far.Read(make([]byte, 1)); !errors.Is(err, want) {
				t.Errorf("after %s the server gets %v, want %v", way, err, want)
			}
			f.Close()
			check(t, far.Close())
		}
	}
}

func TestOnlyAKillGoesWithoutANameOnABusyHost(t *testing.T) {
	const stall = 300 * time.Millisecond
	s, _ := start(t, "")
	s.config.Program = func(_ judge.Socket, patience time.Duration) string {
		if patience < stall {
			return ""
		}
		return "curl"
	}
	for verdict, want := range map[rules.Verdict]string{rules.Ask: "curl", rules.Deny: "curl", rules.Kill: ""} {
		e := Decided(audit.Flow, rules.Decision{Verdict: verdict})
		e.Question.From = judge.Socket{Protocol: rules.TCP, Port: 40000}
		if got := s.program(e); got != want {
			t.Errorf("%s: named %q, want %q", verdict, got, want)
		}
	}
}
