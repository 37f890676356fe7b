package sandbox

import (
	"testing"
	"testing/synctest"
	"time"
)

// refuse has a search of the given length made for each of so many refusals, a millisecond apart.
func refuse(times int, patience, length time.Duration) (named int, longest, waited time.Duration) {
	s := newSearches()
	for range times {
		began := time.Now()
		if s.within(patience, func(time.Time) string {
			time.Sleep(length)
			return "nmap"
		}) != "" {
			named++
		}
		longest, waited = max(longest, time.Since(began)), waited+time.Since(began)
		time.Sleep(time.Millisecond)
	}
	time.Sleep(length) // for the last to end
	return named, longest, waited
}

func TestQuickSearchesNameABurstAndThenFortyASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if named, _, _ := refuse(1000, time.Second, 0); named != 79 {
			t.Errorf("%d were named", named)
		}
	})
}

func TestAFewStalledSearchesCostNoName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if named, _, _ := refuse(5, time.Second, 300*time.Millisecond); named != 5 {
			t.Errorf("%d were named", named)
		}
	})
}

func TestSearchesThatComeTogetherTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = 500 * time.Millisecond
		s, names, began := newSearches(), make(chan string), time.Now()
		search := func(time.Time) string {
			time.Sleep(30 * time.Millisecond)
			return "x"
		}
		for range 40 {
			go func() { names <- s.within(patience, search) }()
		}
		named := 0
		for range 40 {
			named += len(<-names)
		}
		if took := time.Since(began); named != 16 || took != patience || s.within(patience, search) == "" {
			t.Errorf("%d were named, in %s, or the next one was not", named, took)
		}
	})
}

func TestSlowSearchesHoldUpNeitherAScanNorAKill(t *testing.T) {
	const refusals = 30_000
	for _, c := range []struct{ patience, length time.Duration }{
		{time.Second, 20 * time.Millisecond}, {time.Second, 70 * time.Millisecond}, {time.Second, 2 * time.Second}, {2 * time.Millisecond, 70 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			named, longest, waited := refuse(refusals, c.patience, c.length)
			if longest != min(c.patience, c.length) || waited > time.Since(began)/4+time.Second+c.length || named > 0 != (c.length < c.patience) {
				t.Errorf("%+v: %d were named, in %s, and the longest wait was %s", c, named, waited, longest)
			}
		})
	}
}
