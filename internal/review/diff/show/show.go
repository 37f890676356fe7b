// Package show writes a comparison of policies for people and for programs. It
// must never let a policy's or a log's text be taken for markup.
package show

import (
	"encoding/json"
	"io"
	"slices"

	"postern/internal/review/diff"
	"postern/internal/review/replay"
)

const formatVersion = 1

// Page is a comparison, cut to size. Its JSON is a stored format.
type Page struct {
	Version int  `json:"version"`
	Widens  bool `json:"widens"`
	// Counts is of all changes to flows, shown or not.
	Counts       map[diff.Kind]int `json:"counts"`
	Changes      []diff.Change     `json:"changes"`
	Settings     []diff.Setting    `json:"settings"`
	MoreSettings int               `json:"more_settings,omitempty"`
	Replay       *replay.Result    `json:"replay,omitempty"`
	MoreReplayed int               `json:"more_replayed,omitempty"`

	limit int
}

// NewPage keeps limit items of each list, or all if that is zero. past may be nil.
func NewPage(report *diff.Report, past *replay.Result, limit int) *Page {
	p := &Page{Version: formatVersion, Widens: report.Widens(), Counts: report.Counts(), Changes: report.Changes(limit), limit: limit}
	p.Settings, p.MoreSettings = first(append([]diff.Setting{}, report.Settings...), limit)
	if past != nil {
		shown, ofKind := *past, map[diff.Kind]int{}
		shown.Flows = slices.DeleteFunc(slices.Clone(past.Flows), func(f replay.Flow) bool {
			ofKind[f.Kind]++
			return limit > 0 && ofKind[f.Kind] > limit
		})
		p.Replay, p.MoreReplayed = &shown, len(past.Flows)-len(shown.Flows)
	}
	return p
}

func first[T any](items []T, limit int) (kept []T, more int) {
	if limit == 0 || len(items) <= limit {
		return items, 0
	}
	return items[:limit], len(items) - limit
}

// JSON writes the page for a program.
func (p *Page) JSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(p)
}
