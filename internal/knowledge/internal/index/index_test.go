package index

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"postern/internal/knowledge/internal/passage"
)

func TestNearestAgreesWithSortingEverything(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Whole numbers add up exactly in any order, and make ties common.
	draw := func(n int) (numbers []float32) {
		for range n {
			numbers = append(numbers, float32(random.IntN(7)-3))
		}
		return numbers
	}
	for range 300 {
		dimensions, count, limit := 1+random.IntN(30), random.IntN(60), 1+random.IntN(20)
		vectors, query := draw(dimensions*count), draw(dimensions)
		scores := make([]float32, count+1)
		for i, x := range vectors {
			scores[1+i/dimensions] += x * query[i%dimensions]
		}
		var want []int
		for id, score := range scores {
			if score > 0 {
				want = append(want, id)
			}
		}
		slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
		want = want[:min(limit, len(want))]
		if got := nearest(appendDecoded(nil, encode(vectors)), query, limit); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestAnOpenIndexRefusesWrites(t *testing.T) {
	database, err := Write(t.Context(), Info{Passages: 1}, []passage.Passage{{Text: "guest"}}, nil, func(int) {})
	if err != nil {
		t.Fatal(err)
	}
	x, err := Open(t.Context(), database)
	if err != nil {
		t.Fatal(err)
	}
	defer x.Close()
	if _, err := x.db.ExecContext(t.Context(), "UPDATE passages SET text = 'root'"); err == nil || !strings.Contains(err.Error(), "readonly") {
		t.Errorf("the write gave %v", err)
	}
	// Syntax stays text here too, should it ever get past the runner.
	hits, err := x.Search(t.Context(), Query{Terms: []string{"guest", `" NOT "guest`, "("}, Limit: 5})
	if err != nil || len(hits) != 1 || hits[0].Text != "guest" {
		t.Errorf("got %v, %v", hits, err)
	}
}
