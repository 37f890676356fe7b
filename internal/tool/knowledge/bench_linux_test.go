package knowledge

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// noise is a model that costs next to nothing, so that only the search is measured.
type noise struct {
	dimensions int
	random     *rand.Rand
}

func (noise) Digest(context.Context, string) (string, error) { return "0", nil }

func (n noise) Embed(_ context.Context, _ string, texts []string) (vectors [][]float32, _ error) {
	for range texts {
		vectors = append(vectors, n.draw(1))
	}
	return vectors, nil
}

func (n noise) draw(count int) []float32 {
	numbers := make([]float32, count*n.dimensions)
	for i := range numbers {
		numbers[i] = n.random.Float32() - 0.5
	}
	return numbers
}

// bareScan finds only the best vector, with the plainest loop.
func bareScan(vectors, query []float32) (best float32) {
	for vector := range slices.Chunk(vectors, len(query)) {
		var score float32
		for i, x := range query[:len(vector)] {
			score += x * vector[i]
		}
		best = max(best, score)
	}
	return best
}

// BenchmarkSearch times a whole Search of 10,000 passages (normalising, the pipe,
// keywords, vectors and formatting) in turns with a bare scan of as many vectors.
// The words of the passages follow Zipf's law, so w0 is in nearly all of them,
// w40 in a quarter, and w900 in one of a hundred.
func BenchmarkSearch(b *testing.B) {
	const passages = 10_000
	random := rand.New(rand.NewPCG(1, 2))
	vocabulary := rand.NewZipf(random, 1.1, 2, 30_000)
	var notes strings.Builder
	for range passages {
		notes.WriteString(`"`)
		for range 100 {
			fmt.Fprintf(&notes, "w%d ", vocabulary.Uint64())
		}
		notes.WriteString("\"\n")
	}
	for _, dimensions := range []int{384, 768} {
		model := noise{dimensions, random}
		r, k := recipe(b, map[string]string{"notes.jsonl": notes.String()})
		r.Model, r.Embedder = "noise", model
		must(Build(b.Context(), r))
		store, vectors, query := serve(b, k, model), model.draw(passages), model.draw(1)
		for _, c := range []struct{ name, words string }{
			{"rare", "w150 w900 w4000"}, {"mixed", "w0 w150 w900"}, {"common", "w30 w40 w50"},
		} {
			b.Run(fmt.Sprintf("dimensions=%d/words=%s", dimensions, c.name), func(b *testing.B) {
				var searches, scans []time.Duration
				for b.Loop() {
					start := time.Now()
					must(store.Search(b.Context(), c.words))
					between := time.Now()
					bareScan(vectors, query)
					searches, scans = append(searches, between.Sub(start)), append(scans, time.Since(between))
				}
				slices.Sort(searches)
				slices.Sort(scans)
				search, scan := float64(searches[b.N/2]), float64(scans[b.N/2])
				b.ReportMetric(search, "ns/op")
				b.ReportMetric(scan, "ns/scan")
				b.ReportMetric(search/scan, "search/scan")
			})
		}
	}
}
