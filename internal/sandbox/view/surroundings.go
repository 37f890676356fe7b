package view

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxNamed bounds the paths in one notice.
const maxNamed = 10

// Surroundings is the sandbox's own folders around the working directory. They look like
// the host's, so a command may leave work there and believe that the user will find it.
type Surroundings struct {
	view *View
	// top is the mount that holds them. root stays readable after the sandbox has gone.
	top    Mount
	root   *os.Root
	before []string
}

// OpenSurroundings opens them below the root of the built view.
func (v *View) OpenSurroundings(root string) (*Surroundings, error) {
	s := &Surroundings{view: v}
	for _, m := range v.Mounts {
		if (m.Kind == Scratch || m.Kind == Writable && m.Source != m.Path) && within(filepath.Dir(v.Dir), m.Path) {
			s.top = m
		}
	}
	if s.top.Path == "" {
		return s, nil
	}
	var err error
	if s.root, err = os.OpenRoot(root + s.top.Path); err != nil {
		return nil, fmt.Errorf("cannot watch for writes beside the working directory: %w", err)
	}
	s.before = s.list(".")
	return s, nil
}

// list names what is in the folders that lead to a mount.
func (s *Surroundings) list(folder string) (paths []string) {
	entries, _ := fs.ReadDir(s.root.FS(), folder)
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		path := filepath.Join(s.top.Path, name)
		// Nobody takes /tmp itself for lasting, or misses the settings and caches in a home, or what a lasting one keeps.
		isExpected := folder == "." && (s.top.Path != s.view.Home || s.top.Kind == Writable || name[0] == '.' || name == "go")
		switch {
		case slices.ContainsFunc(s.view.Mounts, func(m Mount) bool { return m.Path == path }):
		case name[0] != '.' && slices.ContainsFunc(s.view.Mounts, func(m Mount) bool { return within(m.Path, path) }):
			paths = append(paths, s.list(name)...)
		case !isExpected:
			paths = append(paths, path)
		}
	}
	return paths
}

// Close names what the command has left in them, if anything.
func (s *Surroundings) Close() []string {
	if s.root == nil {
		return nil
	}
	defer s.root.Close()
	left := slices.DeleteFunc(s.list("."), func(path string) bool { return slices.Contains(s.before, path) })
	if len(left) == 0 {
		return nil
	}
	fate := "now gone"
	if s.top.Kind == Writable {
		fate = fmt.Sprintf("kept only in the private home, %q", s.top.Source)
	}
	return []string{fmt.Sprintf("written outside the shared folders, and %s: %s: to keep such files in place, have them "+
		"written in the working directory, or in a folder that you make and grant with --write", fate, quoted(left))}
}

func quoted(paths []string) string {
	var names []string
	for _, path := range paths[:min(len(paths), maxNamed)] {
		names = append(names, fmt.Sprintf("%q", path))
	}
	if len(paths) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-maxNamed))
	}
	return strings.Join(names, ", ")
}
