// Package prompt puts a question to the person at a terminal that a hostile command has been using.
// It must never take for an answer what the command could have arranged: the command is held still
// meanwhile, but its queries may yet be answered, and keys that were meant for it may yet be read.
package prompt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
)

const (
	// calm is how long nothing must be typed before a question takes keys.
	calm = 400 * time.Millisecond
	// replyPatience is how long a terminal has to say where its cursor is.
	replyPatience = time.Second
	pollInterval  = 100 * time.Millisecond

	// abandon ends any sequence that the command has begun, and its holding back of output.
	abandon = "\x18\x1b\\\x1b[?2026l"
	// legible undoes colours, concealment and character sets. Leaving the second screen brings them back.
	legible = "\x1b[0m\x1b(B\x0f"
	// The keyboard sends plain letters between these two, whatever the command has asked for.
	plainKeys, formerKeys = "\x1b[>0u", "\x1b[<u"

	enterSecond, leaveSecond = "\x1b[?1049h", "\x1b[?1049l"
	// marker is a place at which no shell leaves the cursor when it starts a program.
	marker = "2;7"
)

// Screen is a terminal in raw mode, whose former content is kept.
type Screen struct {
	tty *os.File
	// cursor is the command's, as "row;column". It is empty if the terminal does not tell.
	cursor string
}

// Open takes over the screen.
func Open(ctx context.Context, tty *os.File) *Screen {
	s := &Screen{tty: tty}
	s.write(abandon)
	for give := time.Now().Add(replyPatience); ctx.Err() == nil && time.Now().Before(give); {
		if s.read() == "" {
			break
		}
	}
	s.cursor = s.findCursor()
	if s.cursor != "" {
		s.write("\x1b[" + marker + "H")
	}
	s.write(enterSecond + legible + plainKeys)
	return s
}

// Close gives the screen back, and reports whether the command must draw it again. A terminal has only
// one second screen. If the command was on it, then leaving it does not bring the cursor back to the marker.
func (s *Screen) Close() (redraw bool) {
	s.write(formerKeys + leaveSecond)
	if s.cursor == "" {
		return true
	}
	redraw = s.findCursor() != marker
	if redraw {
		s.write(enterSecond)
	}
	s.write("\x1b[" + s.cursor + "H")
	return redraw
}

func (s *Screen) write(text string) {
	_ = s.tty.SetWriteDeadline(time.Now().Add(replyPatience))
	_, _ = s.tty.WriteString(text) // a terminal that shows nothing gets no answer
}

// read is empty if nothing comes in time.
func (s *Screen) read() string {
	buffer, deadline := make([]byte, 4096), time.Now().Add(pollInterval)
	_ = s.tty.SetReadDeadline(deadline)
	n, err := s.tty.Read(buffer)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) { // it has hung up
		time.Sleep(time.Until(deadline))
	}
	return string(buffer[:n])
}

func (s *Screen) findCursor() string {
	s.write("\x1b[6n")
	report := regexp.MustCompile(`\x1b\[(\d{1,4};\d{1,4})R`)
	for got, give := "", time.Now().Add(replyPatience); time.Now().Before(give); {
		got += s.read()
		if found := report.FindStringSubmatch(got); found != nil {
			return found[1]
		}
	}
	return ""
}

// Choice is an answer, which is also given by its first letter.
type Choice struct{ Word, Meaning string }

// Ask shows lines, which must be safe to print, and returns the word that is chosen. Ctrl-C
// chooses the last. It is empty once ctx has ended, or stands has turned false.
func (s *Screen) Ask(ctx context.Context, lines []string, choices []Choice, stands func() bool) string {
	lines = append(lines, "")
	for _, c := range choices {
		lines = append(lines, fmt.Sprintf("\x1b[1m%s\x1b[0m%-7s %s", c.Word[:1], c.Word[1:], c.Meaning))
	}
	s.write("\x1b[H\x1b[2J\r\n  " + strings.Join(lines, "\r\n  ") + "\r\n\r\n")
	goesOn := func() bool { return ctx.Err() == nil && stands() }
	for quiet := time.Now(); goesOn() && time.Since(quiet) < calm; {
		if s.read() != "" {
			quiet = time.Now()
		}
	}
	const invitation = "\r\x1b[K  Type a letter, and Enter: "
	var typed line
	for s.write(invitation); goesOn(); {
		keys := s.read()
		for _, key := range []byte(keys) {
			if key == ctrlC {
				return choices[len(choices)-1].Word
			}
			text, entered := typed.add(key)
			for _, c := range choices {
				if entered && (text == c.Word || text == c.Word[:1]) {
					return c.Word
				}
			}
		}
		if keys == "" {
			typed.pause()
		} else {
			s.write(invitation + typed.text)
		}
	}
	return ""
}
