package view

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxNamed bounds the paths in one notice.
const maxNamed = 10

// Surroundings is the throwaway folders above the working directory. They look like
// the host's, so a command may leave work there and believe that it lasts.
type Surroundings struct{ folders []surrounding }

type surrounding struct {
	path   string
	file   *os.File
	before []string
	isHome bool
}

// OpenSurroundings opens them below the root of the built view. They can then be read after the sandbox has gone.
func (v *View) OpenSurroundings(root string) (s Surroundings, err error) {
	for path := filepath.Dir(v.Dir); path != "/"; path = filepath.Dir(path) {
		var nearest Mount
		for _, m := range v.Mounts {
			if m.Kind < NoRename && within(path, m.Path) {
				nearest = m
			}
		}
		// Nobody takes /tmp itself for lasting, nor the home unless a project's ".." leads there.
		if nearest.Kind != Scratch || path == nearest.Path && (path != v.Home || path != filepath.Dir(v.Dir)) {
			continue
		}
		folder := surrounding{path: path, isHome: path == v.Home}
		if folder.file, err = os.Open(root + path); err != nil {
			s.Close()
			return Surroundings{}, fmt.Errorf("cannot watch for writes beside the working directory: %w", err)
		}
		folder.before = folder.names()
		s.folders = append(s.folders, folder)
	}
	return s, nil
}

func (f surrounding) names() []string {
	_, _ = f.file.Seek(0, io.SeekStart)
	names, _ := f.file.Readdirnames(0)
	slices.Sort(names)
	return names
}

// Close names what the command has left in them, if anything.
func (s Surroundings) Close() (notices []string) {
	for _, f := range s.folders {
		var lost []string
		for _, name := range f.names() {
			isCache := f.isHome && (strings.HasPrefix(name, ".") || name == "go")
			if !isCache && !slices.Contains(f.before, name) {
				lost = append(lost, fmt.Sprintf("%q", filepath.Join(f.path, name)))
			}
		}
		_ = f.file.Close()
		if len(lost) > maxNamed {
			lost = append(lost[:maxNamed], fmt.Sprintf("and %d more", len(lost)-maxNamed))
		}
		if len(lost) > 0 {
			notices = append(notices, fmt.Sprintf("written outside the shared folders, and now gone: %s: to keep such files, have them "+
				"written in the working directory, or in a folder that you make and grant with --write", strings.Join(lost, ", ")))
		}
	}
	return notices
}
