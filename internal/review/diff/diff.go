// Package diff compares what two policies mean. It must never judge a flow by
// itself: it divides all flows into classes, and asks the compiled policies
// about one of each. What it cannot prove neutral or narrower, it calls wider.
package diff

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"postern/rules"
)

// The work that one comparison may take, and the price of each sort.
const (
	maxSteps  = 400_000_000
	tagCost   = 8
	askCost   = 4
	pieceCost = 150
)

var errTooIntricate = errors.New("these policies differ in too many combinations of sources, ports and destinations to compare: " +
	"make the change in smaller steps, or let rules share their lists of ports and sources")

// Report is how two policies differ.
type Report struct {
	// Settings holds the changes outside rules, those that widen first.
	Settings []Setting
	found    []finding
}

type finding struct {
	space *space
	piece *piece
}

// Compare finds every difference in meaning. own holds the addresses of the
// machine that will enforce the policies, as far as they are known.
func Compare(before, after *rules.Policy, own ...netip.Addr) (*Report, error) {
	sides, b := [2]side{{before, before.Outline()}, {after, after.Outline()}}, &budget{left: maxSteps}
	r := &Report{Settings: compareSettings(sides, own, b)}
	for _, s := range []*space{outboundSpace(sides, own, b), inboundSpace(sides, b)} {
		if b.left < 0 {
			break
		}
		for _, p := range s.changes() {
			r.found = append(r.found, finding{s, p})
		}
		r.Settings = append(r.Settings, s.doubted()...)
	}
	if b.left < 0 {
		return nil, cmp.Or(b.err, errTooIntricate)
	}
	slices.SortStableFunc(r.Settings, func(a, b Setting) int { return cmp.Or(cmp.Compare(b.Effect, a.Effect), cmp.Compare(a.Name, b.Name)) })
	slices.SortStableFunc(r.found, func(a, b finding) int { return cmp.Compare(a.piece.answers.kind(), b.piece.answers.kind()) })
	return r, nil
}

// Empty reports whether the two policies mean the same.
func (r *Report) Empty() bool { return len(r.found) == 0 && len(r.Settings) == 0 }

// Widens reports whether anything is wider, or not provably otherwise.
func (r *Report) Widens() bool {
	return len(r.found) > 0 && r.found[0].piece.answers.kind().Widens() || len(r.Settings) > 0 && r.Settings[0].Effect.Widens()
}

// Counts says how many changes to flows there are of each kind.
func (r *Report) Counts() map[Kind]int {
	counts := map[Kind]int{}
	for _, f := range r.found {
		counts[f.piece.answers.kind()]++
	}
	return counts
}

// Changes spells out the changes to flows, in order of kind. A limit other than
// zero bounds the changes of each kind, and the entries of each list.
func (r *Report) Changes(limit int) []Change {
	changes, shown := []Change{}, map[Kind]int{}
	for _, f := range r.found {
		kind := f.piece.answers.kind()
		shown[kind]++
		if limit == 0 || shown[kind] <= limit {
			changes = append(changes, f.space.describe(f.piece, limit))
		}
	}
	return changes
}
