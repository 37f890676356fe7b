// Package race tries equivalent ways to do one thing, each a little after the
// last. It must never leave an attempt running, or a result unclaimed.
package race

import (
	"context"
	"time"
)

// First starts attempt 0, and each of the other n-1 when the one before has failed
// or has had its delay. It returns the first success and which attempt that was,
// or else the error of attempt 0. Later successes go to discard.
func First[T comparable](ctx context.Context, n int, delay time.Duration,
	attempt func(ctx context.Context, i int) (T, error), discard func(T),
) (result T, winner int, err error) {
	type outcome struct {
		value T
		i     int
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	next := time.NewTimer(delay)
	defer next.Stop()

	started, running := 0, 0
	start := func() {
		if started == n || started > 0 && ctx.Err() != nil {
			return
		}
		go func(i int) {
			value, err := attempt(ctx, i)
			outcomes <- outcome{value, i, err}
		}(started)
		started, running = started+1, running+1
		next.Reset(delay)
	}
	winner = -1
	for start(); running > 0; start() {
		select {
		case <-next.C:
		case o := <-outcomes:
			switch running--; {
			case o.err == nil && winner < 0:
				result, winner, err = o.value, o.i, nil
				cancel()
			case o.err == nil:
				discard(o.value)
			case o.i == 0 && winner < 0:
				err = o.err
			}
		}
	}
	return result, winner, err
}
