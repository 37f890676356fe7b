// Package git knows which of a repository's files can make git run a program. It reads
// what a hostile command may have written, and must never run git to learn anything.
package git

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Access is what a command may do with a path in a git folder.
type Access int

// The zero Access refuses, so whatever a later git learns to obey is refused too.
const (
	Refused Access = iota
	// Free is for data: objects, refs, the index, and the state of a merge or rebase.
	Free
	// Vetted is for a file that changes only through its lock, and only as Admits allows.
	Vetted
)

// LockSuffix ends the name under which git prepares a file's next content.
const LockSuffix = ".lock"

// AccessTo takes a clean path from the top of a git folder. The names are those
// of gitrepository-layout(5), and the temporary ones that git writes them through.
func AccessTo(name string) Access {
	name = strings.TrimSuffix(name, LockSuffix)
	top, below, _ := strings.Cut(name, "/")
	switch {
	case name == "HEAD", name == "config":
		return Vetted
	case top == "objects" && isObjectData(below), top == "refs" && below != "", isStateName(top), isListed(name):
		return Free
	case slices.Contains([]string{"logs", "reftable", "rr-cache", "rebase-apply", "rebase-merge", "sequencer", "lost-found", "lfs"}, top):
		return Free
	}
	return Refused
}

// isObjectData leaves out the lists of other repositories to take objects from. A file
// system may fold letter case, even of letters outside ASCII.
func isObjectData(name string) bool {
	return name != "" && !strings.Contains(strings.ToLower(name), "alternates") && !strings.ContainsFunc(name, func(r rune) bool { return r > '~' })
}

// isStateName matches ORIG_HEAD, MERGE_MSG and the like. Without the underscore, CONFIG would match.
func isStateName(name string) bool {
	return strings.Contains(name, "_") && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == ""
}

func isListed(name string) bool {
	return slices.ContainsFunc([]string{
		"index", "index.*", "next-index-*", "sharedindex[._]*", "packed-refs", "packed-refs.new", "shallow", "shallow_*", "gc.pid", "gc.log",
		"info", "info/refs", "info/refs_*", "info/exclude", "info/sparse-checkout", "ADD_EDIT.patch", "addp-hunk-edit.diff", "worktrees",
	}, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// AccessToNewWorktree is AccessTo for the records of a worktree that the command has added.
func AccessToNewWorktree(name string) Access {
	if slices.Contains([]string{"", "HEAD", "HEAD.lock", "commondir", "gitdir", "locked", "refs"}, name) || AccessTo(name) == Free {
		return Free
	}
	return Refused
}

// Admits reports whether a Vetted file may go from one content to another.
func Admits(name string, current, next []byte) bool {
	// With a HEAD that it cannot read, git passes over .git, and may take the working tree for a bare repository.
	if name == "HEAD" {
		return regexp.MustCompile(`^(ref: refs/[^\x00- ]+|[0-9a-f]{40}|[0-9a-f]{64})\n?$`).Match(next)
	}
	// git rewrites its config, often unchanged, whenever it renames or deletes a branch.
	return bytes.Equal(current, next)
}
