// Package stagger tries equivalent ways to do one thing, each a little after the
// last. It must never leave an attempt running, or a result unclaimed.
package stagger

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
	o := (&contest[T]{n, delay, attempt, discard}).from(ctx, 0)
	if o.err != nil {
		return result, -1, o.err
	}
	return o.value, o.i, nil
}

type contest[T comparable] struct {
	n       int
	delay   time.Duration
	attempt func(context.Context, int) (T, error)
	discard func(T)
}

type outcome[T comparable] struct {
	value T
	i     int
	err   error
}

// from races attempt i against all later ones. A prompt success costs no goroutine.
func (c *contest[T]) from(ctx context.Context, i int) outcome[T] {
	if i+1 >= c.n {
		value, err := c.attempt(ctx, i)
		return outcome[T]{value, i, err}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	later := make(chan outcome[T], 1)
	tryLater := func() {
		o := outcome[T]{err: ctx.Err()}
		if o.err == nil {
			o = c.from(ctx, i+1)
		}
		later <- o
		if o.err == nil {
			cancel()
		}
	}
	timer := time.AfterFunc(c.delay, tryLater)
	value, err := c.attempt(ctx, i)
	own, first, alone := outcome[T]{value, i, err}, len(later) == 0, timer.Stop()
	switch {
	case err == nil && alone:
		return own
	case err == nil:
		cancel()
	case alone:
		tryLater()
	}
	other := <-later
	switch {
	case other.err != nil:
		return own
	case err == nil && first:
		c.discard(other.value)
		return own
	case err == nil:
		c.discard(value)
	}
	return other
}
