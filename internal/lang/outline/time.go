package outline

import (
	"errors"
	"strings"
	"time"
)

// ErrTime is for text that is no time. Its two halves are a cause and a fix.
var ErrTime = errors.New(`this is not a date, or a time with its zone: write one such as "2027-01-31" or "2027-01-31T18:00:00Z"`)

// ParseTime reads a time to the second. A bare date is the start of that day, in UTC.
func ParseTime(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil && t.Unix() > 0 {
			return t.UTC().Truncate(time.Second), nil
		}
	}
	return time.Time{}, ErrTime
}

// ParseExpiry is ParseTime, but a bare date lasts to the end of that day.
func ParseExpiry(text string) (time.Time, error) {
	t, err := ParseTime(text)
	if err == nil && !strings.Contains(text, ":") {
		t = t.AddDate(0, 0, 1)
	}
	return t, err
}
