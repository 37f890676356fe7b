package view

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxSearched bounds the time that a large tree adds to start-up.
const maxSearched = 20_000

// hostSockets finds the Unix sockets that were not granted: those that the
// kernel lists, and those nearest the top of each granted folder, since the list
// lacks sockets bound by a relative path or from another network namespace.
func (p *planner) hostSockets(grants []grant) []string {
	var sockets, folders []string
	listed, _ := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(listed)) {
		if _, path, found := strings.Cut(line, " /"); found {
			if found, err := resolve("/" + strings.TrimSuffix(path, "\n")); err == nil {
				sockets = append(sockets, found.actual)
			}
		}
	}
	for _, g := range grants {
		sockets, folders = append(sockets, g.actual), append(folders, g.actual)
	}
	for searched := 0; len(folders) > 0 && searched < maxSearched; folders = folders[1:] {
		entries, _ := os.ReadDir(folders[0])
		searched += len(entries)
		for _, entry := range entries {
			if path := filepath.Join(folders[0], entry.Name()); entry.IsDir() {
				folders = append(folders, path)
			} else if entry.Type() == fs.ModeSocket {
				sockets = append(sockets, path)
			}
		}
	}
	return slices.DeleteFunc(sockets, func(path string) bool {
		info, err := os.Lstat(path)
		return err != nil || info.Mode().Type() != fs.ModeSocket || withinAny(path, p.Sockets)
	})
}
