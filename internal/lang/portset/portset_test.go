package portset

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSetsAgreeWithTheirRanges(t *testing.T) {
	edges := []uint16{0, 1, 2, 3, 4, 5, 6, math.MaxUint16 - 2, math.MaxUint16 - 1, math.MaxUint16}
	random := rand.New(rand.NewPCG(1, 2))
	some := func() (ranges []Range) {
		for range random.IntN(4) {
			a, b := edges[random.IntN(len(edges))], edges[random.IntN(len(edges))]
			ranges = append(ranges, Range{min(a, b), max(a, b)})
		}
		return ranges
	}
	for range 2000 {
		x, y := some(), some()
		a, b := New(x), Merged(y)
		for _, port := range append(edges, 7, 1000) {
			holds := func(r Range) bool { return r.Low <= port && port <= r.High }
			inX, inY := slices.ContainsFunc(x, holds), slices.ContainsFunc(y, holds)
			got := [...]bool{a.Contains(port), b.Contains(port), a.Intersect(b).Contains(port), a.Without(b).Contains(port)}
			if want := [...]bool{inX, inY, inX && inY, inX && !inY}; got != want {
				t.Fatalf("port %d of %v and %v: got %v, want %v", port, x, y, got, want)
			}
		}
	}
}

func TestOnlyMergedJoinsRangesThatTouch(t *testing.T) {
	touching := []Range{{854, 860}, {853, 853}}
	if got := New(touching); !slices.Equal(got, Set{{853, 853}, {854, 860}}) {
		t.Errorf("New gives %v", got)
	}
	if got := Merged(touching); !slices.Equal(got, Set{{853, 860}}) {
		t.Errorf("Merged gives %v", got)
	}
}
