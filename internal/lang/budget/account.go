package budget

import (
	"math"
	"time"
)

// account is what was spent under one limit, with the limit's latest terms.
type account struct {
	most   [resources]int64
	window time.Duration

	meters [Flows + 1]meter
	open   int64
	// names holds when each name was last looked up, and none was before oldest.
	names  map[uint64]time.Time
	oldest time.Time
}

func (a *account) windowOf(r Resource) time.Duration {
	if r == Bytes {
		return a.window
	}
	return time.Minute
}

func (a *account) left(now time.Time, r Resource) int64 {
	if a.most[r] == 0 {
		return math.MaxInt64
	}
	return max(0, a.most[r]-a.meters[r].spent(now, a.windowOf(r)))
}

func (a *account) add(now time.Time, r Resource, amount int64) {
	if a.most[r] > 0 && amount > 0 {
		a.meters[r].add(now, a.windowOf(r), amount)
	}
}

func (a *account) hasRoomFor(now time.Time, name uint64) bool {
	if _, known := a.names[name]; known || int64(len(a.names)) < a.most[Names] {
		return true
	}
	a.expireNames(now)
	return int64(len(a.names)) < a.most[Names]
}

func (a *account) expireNames(now time.Time) {
	if !a.oldest.IsZero() && now.Sub(a.oldest) < a.window {
		return
	}
	a.oldest = now
	for name, used := range a.names {
		if now.Sub(used) >= a.window {
			delete(a.names, name)
		} else if used.Before(a.oldest) {
			a.oldest = used
		}
	}
}

func (a *account) blank(now time.Time) bool {
	for r := range a.meters {
		if a.meters[r].spent(now, a.windowOf(Resource(r))) > 0 {
			return false
		}
	}
	a.expireNames(now)
	return a.open == 0 && len(a.names) == 0
}
