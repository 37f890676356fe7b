package prompt

import "strings"

const (
	ctrlC, backspace, escape, erase = 3, 8, 0x1b, 0x7f
	maxLine                         = 20
)

// line is what a person types. Each of a terminal's replies, and a paste, begins with a byte that no letter has.
type line struct {
	text string
	// deaf says that such a byte has come, and no pause since.
	deaf bool
}

// add takes one byte, and returns the line if that has entered it.
func (l *line) add(key byte) (text string, entered bool) {
	switch {
	case key == escape || key > erase:
		l.text, l.deaf = "", true
	case l.deaf:
	case key == '\r' || key == '\n':
		text, l.text = strings.ToLower(strings.TrimSpace(l.text)), ""
		return text, true
	case key == backspace || key == erase:
		l.text = l.text[:max(0, len(l.text)-1)]
	case key >= ' ' && len(l.text) < maxLine:
		l.text += string(key)
	}
	return "", false
}

// pause says that nothing has come for a while, so any reply is over.
func (l *line) pause() { l.deaf = false }
