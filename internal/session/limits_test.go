package session

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"postern/rules"
)

func admitted(t *testing.T, s *Session, f rules.Flow) *Flow {
	t.Helper()
	e := unread(s, f)
	flow, d := s.Admit(e)
	if d.Verdict != rules.Allow {
		t.Fatal(d)
	}
	flow.Admitted(e)
	return flow
}

func grants(t *testing.T, f *Flow, wanted, want int) {
	t.Helper()
	if got, _ := f.Take(wanted); got != want {
		t.Errorf("%d of %d bytes were granted, want %d", got, wanted, want)
	}
}

const hundredBytes = `
	allow "all" { cidrs = ["203.0.113.0/24"] }
	limits { bytes_out = 100 }`

func TestCallsShareTheirSessionsBudget(t *testing.T) {
	s, _ := start(t, hundredBytes)
	for _, want := range []int{60, 40} {
		call := s.Child(Config{Policy: s.Policy(), Own: s.config.Own})
		flow := admitted(t, call, flowTo(9))
		grants(t, flow, 60, want)
		flow.Close()
		call.End()
	}
}

func TestClientIsNotIdleWhileItsSpendingCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wrapped, _ := start(t, hundredBytes)
		client := newSession(Config{Policy: wrapped.Policy(), Log: wrapped.config.Log, Own: wrapped.config.Own, Gateway: true}, newTaints())
		for _, s := range []*Session{wrapped, client} {
			flow := admitted(t, s, flowTo(9))
			grants(t, flow, 1, 1)
			flow.Close()
		}
		if time.Sleep(23 * time.Hour); client.Idle() {
			t.Error("the client could be forgotten within its window")
		}
		if time.Sleep(time.Hour); !client.Idle() || wrapped.Idle() {
			t.Error("the default windows are not a day and a whole run")
		}
	})
}

func TestAddressRuleHidesNoLimitOfAPinnedName(t *testing.T) {
	s, _ := start(t, `
		allow "all" { cidrs = ["203.0.113.0/24"] }
		allow "named" {
		  domains = ["a.test"]
		  limits { bytes_out = 100 }
		}`)
	s.Pin(name("a.test"), flowTo(443).Address, time.Minute)
	grants(t, admitted(t, s, flowTo(443)), 500, 100)
	grants(t, admitted(t, s, flowTo(22)), 500, 500)
}

func TestNoLimitsCostNoAllocation(t *testing.T) {
	s, _ := start(t, `allow "all" { cidrs = ["203.0.113.0/24"] }`)
	flow := admitted(t, s, flowTo(443))
	if n := testing.AllocsPerRun(100, func() {
		e := unread(s, rules.Flow{Address: netip.AddrFrom4([4]byte{203, 0, 113, 1}), Port: 443, Protocol: rules.TCP})
		s.charge(&e, flow)
		flow.Take(1000)
		flow.TakeWhole(1000)
		flow.recount()
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
