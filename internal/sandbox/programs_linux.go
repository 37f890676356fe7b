package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/plain"
)

const (
	// Searches may come searchInterval apart, and take one part in searchShare of the time. So a flood of refusals is
	// little slowed, even where the kernel walks a crowded host's sockets for each.
	searchInterval = time.Second / 40
	searchShare    = 4
	// burst is how far searches may run ahead of either ration, so that one stall of a busy host costs no later name.
	burst          = time.Second
	maxProgramName = 64
)

// searches rations the searches for programs.
type searches struct {
	// turn is held during a search. Many at once would all be late.
	turn chan struct{}
	// These are when the searches so far will be paid for, by their number and by their length.
	byNumber, byLength time.Time
}

func newSearches() *searches { return &searches{turn: make(chan struct{}, 1)} }

func owed(paid time.Time) time.Duration { return max(0, time.Until(paid)) }

// within does not wait for a search past its deadline, since a read of the kernel's table cannot be stopped.
func (s *searches) within(patience time.Duration, search func(deadline time.Time) string) string {
	deadline, late := time.Now().Add(patience), time.After(patience)
	select {
	case s.turn <- struct{}{}:
	case <-late:
		return ""
	}
	if owed(s.byNumber)+searchInterval > burst || owed(s.byLength) > searchShare*burst {
		<-s.turn
		return ""
	}
	began, found := time.Now(), make(chan string, 1)
	s.byNumber = began.Add(owed(s.byNumber) + searchInterval)
	go func() {
		found <- search(deadline)
		s.byLength = time.Now().Add(owed(s.byLength) + searchShare*time.Since(began))
		<-s.turn
	}()
	select {
	case name := <-found:
		return name
	case <-late:
		return ""
	}
}

// Program names the process that has a port of the sandbox, by what it calls itself. protocol
// is "tcp" or "udp". It is empty if that is not found within patience, as when the socket is closed already.
func (s *Sandbox) Program(protocol string, port uint16, patience time.Duration) string {
	proc := s.Root() + "/proc/"
	return s.searches.within(patience, func(deadline time.Time) string { return programAt(proc, protocol, port, deadline) })
}

func programAt(proc, protocol string, port uint16, deadline time.Time) string {
	socket := socketAt(proc+"1/net/"+protocol, port)
	if socket == "" && time.Now().Before(deadline) {
		socket = socketAt(proc+"1/net/"+protocol+"6", port)
	}
	if socket == "" {
		return ""
	}
	for _, pid := range numbered(proc) {
		folder := fmt.Sprint(proc, pid)
		for _, fd := range numbered(folder + "/fd") {
			if target, _ := os.Readlink(fmt.Sprint(folder, "/fd/", fd)); target == socket {
				line, _ := os.ReadFile(folder + "/cmdline")
				name, _, _ := strings.Cut(string(line), "\x00")
				name, _, _ = strings.Cut(filepath.Base(name), " ") // some programs put their arguments there
				return plain.Clip(strings.TrimPrefix(name, "."), maxProgramName)
			}
			if time.Now().After(deadline) {
				return ""
			}
		}
	}
	return ""
}

// socketAt finds a local port in one of the kernel's tables, and spells its socket as a descriptor's link does.
func socketAt(table string, port uint16) string {
	const listening = "0A"
	content, _ := os.ReadFile(table)
	local := fmt.Sprintf(":%04X", port)
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) > 9 && strings.HasSuffix(fields[1], local) && fields[3] != listening && fields[9] != "0" {
			return "socket:[" + fields[9] + "]"
		}
	}
	return ""
}

// numbered lists a folder's numbers, the newest first.
func numbered(folder string) (numbers []int) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.SortFunc(numbers, func(a, b int) int { return b - a })
	return numbers
}
