package supervisor

import (
	"context"
	"sync"
	"time"
)

// clockInterval bounds how long a rule outlives its expiry. A timer would miss a clock that is set, or a machine that has slept.
const clockInterval = 200 * time.Millisecond

// watchClock tells the sessions the time, until stopClock.
func (s *Supervisor) watchClock() {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	s.stopClock = func() {
		cancel()
		watching.Wait()
	}
	watching.Go(func() {
		for ticks := time.Tick(clockInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if now := time.Now(); s.Session.Policy().Expires() {
				s.Session.Expire(now)
				for _, m := range s.members() {
					m.Session.Expire(now)
				}
			}
		}
	})
}
