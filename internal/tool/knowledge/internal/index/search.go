package index

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"postern/internal/tool/knowledge/internal/passage"
)

const (
	// candidates is the least number of hits that each ranking puts forward.
	candidates = 40
	// damping is the constant of reciprocal rank fusion. It lets a passage that
	// both rankings find beat one that only one of them puts first.
	damping = 60
)

// Index is an open database. It is not safe for concurrent use.
type Index struct {
	Info
	db *memory
	// vectors holds those of all passages, end to end.
	vectors []float32
}

// Query asks for the passages closest to some words.
type Query struct {
	// Terms is a result of words.Split.
	Terms  []string
	Vector []float32
	Limit  int
}

// Open makes a read-only copy of a database that Write returned.
func Open(ctx context.Context, database []byte) (*Index, error) {
	db, err := openMemory(ctx)
	if err != nil {
		return nil, err
	}
	x := &Index{db: db}
	if err := x.load(ctx, database); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return x, nil
}

func (x *Index) load(ctx context.Context, database []byte) error {
	if err := x.db.Raw(func(driver any) error { return driver.(image).Deserialize(database) }); err != nil {
		return err
	}
	if _, err := x.db.ExecContext(ctx, "PRAGMA query_only = ON; PRAGMA trusted_schema = OFF"); err != nil {
		return err
	}
	if err := x.db.QueryRowContext(ctx, "SELECT files, passages, model, digest, dimensions FROM info").
		Scan(&x.Files, &x.Passages, &x.Model, &x.Digest, &x.Dimensions); err != nil {
		return err
	}
	x.vectors = make([]float32, 0, max(0, min(x.Passages*x.Dimensions, len(database)/4)))
	var blob sql.RawBytes
	if err := x.each(ctx, &blob, func() { x.vectors = appendDecoded(x.vectors, blob) }, "SELECT vector FROM vectors ORDER BY id"); err != nil {
		return err
	}
	if len(x.vectors) != x.Passages*x.Dimensions {
		return errors.New("the vectors do not match the passages")
	}
	return nil
}

// each scans the one column of every row into value, and calls use.
func (x *Index) each(ctx context.Context, value any, use func(), query string, arguments ...any) error {
	rows, err := x.db.QueryContext(ctx, query, arguments...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(value); err != nil {
			return err
		}
		use()
	}
	return rows.Err()
}

// Close frees the copy.
func (x *Index) Close() error { return x.db.Close() }

// Search returns the best passages first.
func (x *Index) Search(ctx context.Context, q Query) ([]passage.Passage, error) {
	if len(q.Vector) != x.Dimensions {
		return nil, fmt.Errorf("the query has %d dimensions, and the snapshot has %d", len(q.Vector), x.Dimensions)
	}
	depth := max(candidates, q.Limit)
	var byMeaning []int
	var scan sync.WaitGroup
	if x.Dimensions > 0 {
		scan.Go(func() { byMeaning = nearest(x.vectors, q.Vector, depth) })
	}
	byWord, err := x.matching(ctx, q.Terms, depth)
	scan.Wait()
	if err != nil {
		return nil, err
	}
	ids := fuse(byWord, byMeaning)
	hits := make([]passage.Passage, min(len(ids), q.Limit))
	for i := range hits {
		hit := &hits[i]
		if err := x.db.QueryRowContext(ctx, "SELECT source, line, title, text FROM passages WHERE id = ?", ids[i]).
			Scan(&hit.Source, &hit.Line, &hit.Title, &hit.Text); err != nil {
			return nil, err
		}
	}
	return hits, nil
}

// fuse merges rankings by place, since their scores share no scale. The earlier ranking wins a tie.
func fuse(rankings ...[]int) []int {
	var ids []int
	scores := map[int]float64{}
	for _, ranking := range rankings {
		for place, id := range ranking {
			if scores[id] == 0 {
				ids = append(ids, id)
			}
			scores[id] += 1 / float64(damping+place+1)
		}
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	return ids
}
