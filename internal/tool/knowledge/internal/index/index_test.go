package index

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"postern/internal/tool/knowledge/internal/passage"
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

func opened(t *testing.T, passages []passage.Passage) *Index {
	t.Helper()
	database, err := Write(t.Context(), Info{Passages: len(passages)}, passages, nil, func(int) {})
	if err != nil {
		t.Fatal(err)
	}
	x, err := Open(t.Context(), database)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { x.Close() })
	return x
}

func TestAnOpenIndexRefusesWrites(t *testing.T) {
	x := opened(t, []passage.Passage{{Text: "guest"}})
	if _, err := x.db.ExecContext(t.Context(), "UPDATE passages SET text = 'root'"); err == nil || !strings.Contains(err.Error(), "readonly") {
		t.Errorf("the write gave %v", err)
	}
	// Syntax stays text here too, should it ever get past the runner.
	hits, err := x.Search(t.Context(), Query{Terms: []string{"guest", `" NOT "guest`, "("}, Limit: 5})
	if err != nil || len(hits) != 1 || hits[0].Text != "guest" {
		t.Errorf("got %v, %v", hits, err)
	}
}

func TestAWordInMostPassagesCountsOnlyAlone(t *testing.T) {
	passages := slices.Repeat([]passage.Passage{{Text: "host"}}, fewPassages)
	x := opened(t, append(passages, passage.Passage{Text: "host guest"}))
	for query, want := range map[string][]int{"host guest": {fewPassages + 1}, "host": {1, 2}, "host absent": {1, 2}, "absent": nil} {
		if got, err := x.matching(t.Context(), strings.Fields(query), 2); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q found %v (%v), want %v", query, got, err, want)
		}
	}
}
