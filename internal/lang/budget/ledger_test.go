package budget

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func limitOf(name string, r Resource, most int64, window time.Duration) *Limit {
	l := &Limit{Name: name, Window: window}
	l.Most[r] = most
	return l
}

// The naive twin keeps every grant with its time.
func TestNoWindowHoldsMoreThanTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const most, window = 1000, time.Hour
		ledger, limits := NewLedger(window), []*Limit{limitOf("a", Bytes, most, 0)}
		random, grants := rand.New(rand.NewPCG(1, 1)), map[time.Time]int64{}
		within := func(d time.Duration) (sum int64) {
			for at, n := range grants {
				if time.Since(at) < d {
					sum += n
				}
			}
			return sum
		}
		for range 1000 {
			time.Sleep(time.Duration(random.Int64N(int64(time.Minute))))
			wanted := random.Int64N(20)
			granted, over := ledger.Take(limits, wanted)
			grants[time.Now()] += granted
			if within(window) > most || granted < wanted != (over.Limit != nil) || granted < wanted && within(window+window/steps) < most {
				t.Fatalf("granted %d of %d, with %d in the window", granted, wanted, within(window))
			}
			if n := len(ledger.accounts["a"].meters[Bytes].spans); n > steps+2 {
				t.Fatalf("the meter holds %d spans", n)
			}
		}
	})
}

func TestFlowsAtOnceShareTheLimitExactly(t *testing.T) {
	ledger, limits := NewLedger(Forever), []*Limit{limitOf("wide", Bytes, 200_000, 0), limitOf("narrow", Bytes, 100_003, 0)}
	var total atomic.Int64
	var flows sync.WaitGroup
	for range 16 {
		flows.Go(func() {
			for range 100 {
				granted, _ := ledger.Take(limits, 97)
				total.Add(granted)
			}
		})
	}
	flows.Wait()
	if left, _ := ledger.Take(limits[:1], 200_000); total.Load() != 100_003 || left != 99_997 {
		t.Errorf("%d bytes were granted, and the wider limit has %d left", total.Load(), left)
	}
}

func TestRefusalChargesNothingAndPrefersAKill(t *testing.T) {
	ledger := NewLedger(Forever)
	roomy, deny, kill := limitOf("a", Requests, 2, 0), limitOf("b", Requests, 1, 0), limitOf("c", Requests, 1, 0)
	kill.Kill = true
	for i, want := range []Overrun{{}, {Limit: kill, Resource: Requests}, {Limit: kill, Resource: Requests}} {
		if got := ledger.Spend([]*Limit{roomy, deny, kill}, Cost{Request: true}); got != want {
			t.Errorf("request %d: got %v, want %v", i, got, want)
		}
	}
	if over := ledger.Spend([]*Limit{roomy}, Cost{Request: true}); over.Limit != nil {
		t.Error("refused requests were charged")
	}
}

func TestNameKeepsItsPlaceWhileItIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger, limits := NewLedger(Forever), []*Limit{limitOf("a", Names, 2, time.Hour)}
		for i, step := range []struct {
			wait time.Duration
			name string
			fits bool
		}{{0, "a", true}, {0, "b", true}, {0, "c", false}, {59 * time.Minute, "a", true}, {0, "c", false}, {time.Minute, "c", true}, {0, "b", false}} {
			time.Sleep(step.wait)
			if fits := ledger.Spend(limits, Cost{Name: step.name}).Limit == nil; fits != step.fits {
				t.Errorf("step %d: %s fits: %v", i, step.name, fits)
			}
		}
	})
}

func disclose(l *Ledger, threshold Tunnelling, labels, under string) bool {
	return !l.Spend(nil, Cost{Disclosure: Disclosure{threshold, labels, under}}).Tunnelling
}

func TestRefusedNameLeavesNoTrace(t *testing.T) {
	ledger, threshold := NewLedger(Forever), Tunnelling{8, time.Hour}
	long := Cost{Name: "too-long-a-label.a.test", Bytes: 1, Disclosure: Disclosure{threshold, "too-long-a-label", "a.test"}}
	heavy := Cost{Name: "short.a.test", Bytes: 11, Disclosure: Disclosure{threshold, "short", "a.test"}}
	limits := []*Limit{limitOf("a", Bytes, 10, 0), limitOf("b", Names, 1, 0)}
	if !ledger.Spend(limits, long).Tunnelling || ledger.Spend(limits, heavy).Limit == nil {
		t.Fatal("a name was not refused")
	}
	if len(ledger.tunnels.domains) > 0 || len(ledger.tunnels.seen) > 0 || !ledger.Blank() {
		t.Errorf("it was charged: %+v", ledger.tunnels)
	}
}

func TestManyDomainsRenewNoAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger, threshold := NewLedger(Forever), Tunnelling{8, time.Minute}
		passed := 0
		for i := range 5 * generation {
			if disclose(ledger, threshold, "abcdefgh", fmt.Sprint(i, ".test")) {
				passed++
			}
		}
		if passed != maxDomains+1 || len(ledger.tunnels.domains) != maxDomains+1 || disclose(ledger, threshold, "stuvwxyz", "0.test") {
			t.Errorf("%d names passed, under %d domains", passed, len(ledger.tunnels.domains))
		}
		if time.Sleep(time.Minute); !ledger.Blank() || !disclose(ledger, threshold, "stuvwxyz", "0.test") {
			t.Error("the window has not moved on")
		}
	})
}

func TestNameInUseOutlastsAnyNumberOfOthers(t *testing.T) {
	ledger, roomy := NewLedger(Forever), Tunnelling{1 << 30, time.Hour}
	disclose(ledger, roomy, "www", "a.test")
	for i := range 3 * generation {
		disclose(ledger, roomy, fmt.Sprint("host", i), "a.test")
		if i%1000 == 0 && !disclose(ledger, Tunnelling{1, time.Hour}, "www", "a.test") {
			t.Fatal("forgotten after ", i)
		}
	}
	if n := len(ledger.tunnels.seen) + len(ledger.tunnels.earlier); n > 2*generation {
		t.Errorf("%d hashes are kept", n)
	}
}
