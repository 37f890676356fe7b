package stagger

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestFirst(t *testing.T) {
	// An attempt takes that many seconds, and fails if the number is negative. The delay is 10.
	for want, attempts := range map[string][]int{
		"winner 0 at 5s, <nil>, spare []":      {5, 1},
		"winner 1 at 3s, <nil>, spare []":      {-1, 2},
		"winner 1 at 30s, <nil>, spare [0]":    {30, 2, 1},
		"winner -1 at 30s, failed 0, spare []": {-30, -1},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, spare := time.Now(), []int{}
			_, winner, err := First(t.Context(), len(attempts), 10*time.Second, func(_ context.Context, i int) (int, error) {
				if time.Sleep(time.Duration(max(attempts[i], -attempts[i])) * time.Second); attempts[i] < 0 {
					return 0, errors.New(fmt.Sprint("failed ", i))
				}
				return i, nil
			}, func(i int) { spare = append(spare, i) })
			if got := fmt.Sprintf("winner %d at %v, %v, spare %v", winner, time.Since(start), err, spare); got != want {
				t.Errorf("%v: got %s, want %s", attempts, got, want)
			}
		})
	}
}
