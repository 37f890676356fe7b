package index

import (
	"context"
	"slices"
	"strings"
)

// fillers are the words of an English question that say nothing of its subject.
const fillers = " a about an and are as at be by can do does for from how i in is it of on or should that the this to was what when where which who why with "

// fewPassages is how many can be ranked faster than their words can be counted.
const fewPassages = 200

// matching returns the numbers of the passages with any word of the terms, best first.
func (x *Index) matching(ctx context.Context, terms []string, limit int) (ids []int, err error) {
	wanted := phrases(terms)
	if x.Passages > fewPassages {
		if wanted, err = x.withoutCommon(ctx, wanted); err != nil {
			return nil, err
		}
	}
	var id int
	err = x.each(ctx, &id, func() { ids = append(ids, id) },
		"SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 2, 1), rowid LIMIT ?", strings.Join(wanted, " OR "), limit)
	return ids, err
}

// phrases quotes each word for FTS5, and each whole term, so that words in order score again.
func phrases(terms []string) []string {
	var all []string
	for _, term := range terms {
		all = append(append(all, term), strings.Fields(term)...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	if telling := slices.DeleteFunc(slices.Clone(all), func(p string) bool { return strings.Contains(fillers, " "+p+" ") }); len(telling) > 0 {
		all = telling
	}
	for i, phrase := range all {
		all[i] = `"` + strings.ReplaceAll(phrase, `"`, `""`) + `"`
	}
	return all
}

// withoutCommon drops the phrases that most passages have, unless no other matches.
// BM25 gives them no weight, yet they would have it score every one of those passages.
func (x *Index) withoutCommon(ctx context.Context, all []string) ([]string, error) {
	var rarer []string
	most := x.Passages/2 + 1
	for _, phrase := range all {
		var count int
		if err := x.db.QueryRowContext(ctx, "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)", phrase, most).Scan(&count); err != nil {
			return nil, err
		}
		if 0 < count && count < most {
			rarer = append(rarer, phrase)
		}
	}
	if rarer == nil {
		return all, nil
	}
	return rarer, nil
}
