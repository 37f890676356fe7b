// Package view plans and builds the file system that a wrapped command sees. It
// must never show a path that was not granted, whatever links an earlier
// command has left in the folders that it could write to.
package view

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/sandbox/git"
)

// Kind is what a Mount puts at its path.
type Kind int

// The kinds of mount. The last five act on what the others have built.
const (
	ReadOnly Kind = iota
	Writable
	Device
	Scratch
	Link
	File
	Proc
	Sys
	Terminals
	// NoRename makes a path impossible to rename or remove.
	NoRename
	// Repository also makes a git folder read-only, but for what the broker writes there.
	Repository
	// Seal makes a path read-only for good.
	Seal
	// Mask also makes it empty.
	Mask
	// Substitute shows another file of the view in its place.
	Substitute
)

// Mount is one step in building a view.
type Mount struct {
	Path string
	Kind Kind
	// Source is the host's real path for a bind, a Link's target, a File's content or the path that a Substitute shows.
	Source string
	// Mode is the permissions of a Scratch folder.
	Mode fs.FileMode
	// Size, if set, bounds a Scratch folder in bytes, and nothing in it can then be run.
	Size int64
	// Optional says that the view is still right if the source has gone.
	Optional bool
	// Folder says that a guard covers a folder, and Missing that there is nothing at its path yet.
	Folder, Missing bool
}

func (m Mount) binds() bool { return m.Kind <= Device }

// View is a planned file system.
type View struct {
	// Mounts are in the order in which they are made.
	Mounts []Mount
	// Home and Dir are the command's home and the folder that it starts in.
	Home, Dir string
	// Sockets holds the paths at or below which the host's Unix sockets are granted.
	Sockets []string
	// Notices holds what the user should be told.
	Notices []string
	// Missed holds what a command that fails may have lacked.
	Missed []outline.Lack
	// Guards holds those of Mounts that the broker looks after.
	Guards []Mount
	// Roles holds the git folders that are not Foreign.
	Roles map[string]git.Role

	// writable holds the host's folders that the command can change.
	writable []string
	// sealed holds the requested seals open, so that their inode numbers are not used again.
	sealed []*os.File
	// guarded holds the host's file for each of Guards, by its path in the view.
	guarded map[string]guardedFile
	// missing holds the protected paths that do not exist.
	missing []string
	review  git.Review
	watches []watch
	planned time.Time
}

// AddFiles adds read-only files, and shows some of them in place of the host's. covers maps
// a real path of the host to one of files, and is passed over where the view lacks that path.
func (v *View) AddFiles(files map[string][]byte, covers map[string]string) {
	for path, content := range files {
		if v.splitMountsAbove(path) {
			v.Mounts = append(v.Mounts, Mount{Path: path, Kind: File, Source: string(content)})
		}
	}
	for path, file := range covers {
		v.Mounts = append(v.Mounts, Mount{Path: path, Kind: Substitute, Source: file})
	}
}

// splitMountsAbove has the read-only folders above a path shown entry by entry, so that a file can be added
// among them. It reports false if the path is taken, or lies in a link or in a folder of another kind.
func (v *View) splitMountsAbove(path string) bool {
	for i := 0; i < len(v.Mounts); i++ {
		m := v.Mounts[i]
		if !within(path, m.Path) {
			continue
		}
		entries, err := mirror(m.Path)
		if err != nil || m.Kind != ReadOnly || m.Source != m.Path {
			return false
		}
		v.Mounts = slices.Replace(v.Mounts, i, i+1, entries...)
		i--
	}
	return true
}

// within reports whether a clean path is the folder or lies below it.
func within(path, folder string) bool {
	return path == folder || folder == "/" || strings.HasPrefix(path, folder+"/")
}

func withinAny(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return within(path, folder) })
}

func depth(m Mount) int { return strings.Count(filepath.Clean(m.Path), "/") }
