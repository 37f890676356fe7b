package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"postern/internal/plain"
)

const (
	// searchesPerSecond keeps a flood of refusals from being slowed by the search for their programs.
	searchesPerSecond = 40
	maxProgramName    = 64
)

type searches struct {
	mu    sync.Mutex
	since time.Time
	count int
}

func (s *searches) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.since) > time.Second {
		s.since, s.count = time.Now(), 0
	}
	s.count++
	return s.count <= searchesPerSecond
}

// Program names the process that has a port of the sandbox, by what it calls itself. protocol
// is "tcp" or "udp". It is empty if that is not found within patience, as when the socket is closed already.
func (s *Sandbox) Program(protocol string, port uint16, patience time.Duration) string {
	if !s.searches.take() {
		return ""
	}
	proc, deadline := s.Root()+"/proc/", time.Now().Add(patience)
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
