package sandbox

import (
	"testing"
	"testing/synctest"
	"time"
)

// refuse has a search of the given length made for each of 1,000 refusals, a millisecond apart.
func refuse(patience, length time.Duration) (named int, longest, waited time.Duration) {
	var s searches
	for range 1000 {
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
		if named, _, _ := refuse(50*time.Millisecond, 0); named != 79 {
			t.Errorf("%d were named", named)
		}
	})
}

func TestSlowSearchesHoldUpNeitherAScanNorAKill(t *testing.T) {
	for _, c := range []struct{ patience, length time.Duration }{
		{50 * time.Millisecond, 30 * time.Millisecond}, {50 * time.Millisecond, 70 * time.Millisecond}, {2 * time.Millisecond, 70 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			named, longest, waited := refuse(c.patience, c.length)
			if longest != min(c.patience, c.length) || waited > time.Second || named > 0 != (c.length < c.patience) {
				t.Errorf("%+v: %d were named, in %s, and the longest wait was %s", c, named, waited, longest)
			}
		})
	}
}
