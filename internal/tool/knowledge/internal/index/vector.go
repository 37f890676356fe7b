package index

import (
	"encoding/binary"
	"math"
	"slices"
)

func encode(vector []float32) []byte {
	blob, _ := binary.Append(nil, binary.LittleEndian, vector) // its elements have a fixed size
	return blob
}

func appendDecoded(vectors []float32, blob []byte) []float32 {
	for ; len(blob) >= 4; blob = blob[4:] {
		vectors = append(vectors, math.Float32frombits(binary.LittleEndian.Uint32(blob)))
	}
	return vectors
}

// nearest returns the numbers of the limit vectors closest to query, best first.
// One that points away from the query is no hit, however few there are.
func nearest(vectors, query []float32, limit int) []int {
	var ids []int
	var scores []float32
	id := 0
	for vector := range slices.Chunk(vectors, len(query)) {
		id++
		score := dot(vector, query)
		place := len(scores)
		for place > 0 && scores[place-1] < score {
			place--
		}
		if score > 0 && place < limit {
			kept := min(len(ids)+1, limit)
			ids, scores = slices.Insert(ids, place, id)[:kept], slices.Insert(scores, place, score)[:kept]
		}
	}
	return ids
}

// dot keeps four sums, so that no addition waits for the one before it.
func dot(a, b []float32) float32 {
	var s0, s1, s2, s3 float32
	b = b[:len(a)]
	i := 0
	for ; i+8 <= len(a); i += 8 {
		x, y := (*[8]float32)(a[i:]), (*[8]float32)(b[i:])
		s0 += x[0]*y[0] + x[4]*y[4]
		s1 += x[1]*y[1] + x[5]*y[5]
		s2 += x[2]*y[2] + x[6]*y[6]
		s3 += x[3]*y[3] + x[7]*y[7]
	}
	for ; i < len(a); i++ {
		s0 += a[i] * b[i]
	}
	return s0 + s1 + s2 + s3
}
