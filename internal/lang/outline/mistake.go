package outline

import (
	"fmt"
	"strings"

	"postern/internal/plain"
)

// Mistake is one reason why a policy does not load.
type Mistake struct {
	Place Place
	// Cause, Fix and Snippet are safe to show. Snippet is whole lines.
	Cause, Fix, Snippet string
}

// Mistakes is the error for files that were read but do not make a policy.
type Mistakes struct {
	List []Mistake
	// Unlisted counts those for which List had no room.
	Unlisted int
}

func (m *Mistakes) Error() string {
	var parts []string
	for _, one := range m.List {
		parts = append(parts, fmt.Sprintf("%s: %s\n%s  fix: %s", plain.Text(one.Place.String()), one.Cause, one.Snippet, one.Fix))
	}
	if m.Unlisted > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", m.Unlisted))
	}
	return strings.Join(parts, "\n\n")
}
