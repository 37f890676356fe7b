package lint

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"postern/internal/lang/outline"
	"postern/internal/plain"
)

// silence applies the comments "postern:ignore ID[,ID] REASON", and reports those that do nothing.
func (l *linter) silence() {
	silences := l.policy.Review().Silences
	if silences == nil {
		return
	}
	type line struct {
		file   string
		number int32
		id     ID
	}
	found := map[line][]int{}
	for i, f := range l.findings {
		for _, at := range []outline.Place{f.Place, f.block} {
			key := line{at.File, at.Line, f.ID}
			found[key] = append(found[key], i)
		}
	}
	for _, s := range silences {
		ids, reason := parseSilence(s.Text)
		if i := slices.IndexFunc(ids, func(id ID) bool { return summaries[id] == "" }); i >= 0 {
			l.report(badIgnore, s.Place, s.Place, fmt.Sprintf("there is no finding with the id %q, so this comment silences nothing", plain.Clip(string(ids[i]), 60)),
				"write "+outline.SilenceMarker+" ID REASON, with the id that check prints in brackets")
			continue
		}
		if reason == "" {
			l.report(badIgnore, s.Place, s.Place, "this comment gives no reason, so it silences nothing", "say after the id why the finding is acceptable")
			continue
		}
		for _, id := range ids {
			used := false
			for number := s.First; number <= s.Last; number++ {
				for _, i := range found[line{s.Place.File, number, id}] {
					l.findings[i].Silenced, used = plain.Text(reason), true
				}
			}
			if !used {
				l.report(unusedIgnore, s.Place, s.Place, fmt.Sprintf("there is no %s finding here to silence", id),
					"remove the comment, or move it above or beside the line that check names")
			}
		}
	}
}

func parseSilence(text string) (ids []ID, reason string) {
	for more := true; more; text, more = strings.CutPrefix(strings.TrimSpace(text), ",") {
		text = strings.TrimSpace(text)
		end := strings.IndexFunc(text+" ", func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ':' })
		ids, text = append(ids, ID(strings.ToLower(text[:end]))), text[end:]
	}
	return ids, strings.TrimLeft(text, ":- \t")
}
