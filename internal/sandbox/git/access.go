// Package git knows which of a repository's files can make git run a program. It reads
// what a hostile command may have written, and must never run git to learn anything.
package git

import (
	"path"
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

// Role is what a git folder is to the command.
type Role int

const (
	// Foreign belongs to a working tree that the command cannot write.
	Foreign Role = iota
	// Shared belongs to one that it can.
	Shared
	// NewWorktree is the record of a worktree that the command has added, or that is gone.
	NewWorktree
	// NewModule is a submodule that the command has cloned. It could as well have nested that in the tree.
	NewModule
)

// LockSuffix ends the name under which git prepares a file's next content.
const LockSuffix = ".lock"

// AccessTo takes a clean path from the top of a git folder. The names are those
// of gitrepository-layout(5), and the temporary ones that git writes them through.
func (r Role) AccessTo(name string) Access {
	name = strings.TrimSuffix(name, LockSuffix)
	switch {
	case r == NewModule, r == NewWorktree && slices.Contains([]string{"", "HEAD", "commondir", "gitdir", "locked", "refs"}, name):
		return Free
	case r == Foreign && name == "logs/HEAD": // git gc rewrites it, and git worktree prune must not delete it
		return Vetted
	case name == "HEAD", name == "config":
		return Vetted
	case isCommonData(name), r != Foreign && isTreeState(name):
		return Free
	}
	return Refused
}

func isCommonData(name string) bool {
	top, below, _ := strings.Cut(name, "/")
	if top == "objects" {
		// Alternates are other repositories to take objects from. A file system may fold letter case, even outside ASCII.
		return below != "" && !strings.Contains(strings.ToLower(below), "alternates") && !strings.ContainsFunc(below, func(r rune) bool { return r > '~' })
	}
	return top == "refs" && below != "" || matches(top, "logs reftable rr-cache lost-found lfs") ||
		matches(name, "packed-refs packed-refs.new shallow shallow_* gc.pid gc.log info info/refs info/refs_* info/exclude worktrees modules")
}

func isTreeState(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	// This is for ORIG_HEAD, MERGE_MSG and the like. Without the underscore, CONFIG would match.
	isCapitals := strings.Contains(top, "_") && strings.Trim(top, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == ""
	return isCapitals || matches(top, "rebase-apply rebase-merge sequencer") ||
		matches(name, "index index.* next-index-* sharedindex[._]* info/sparse-checkout rebased-patches *.patch *.diff")
}

func matches(name, patterns string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		if matched, _ := path.Match(pattern, name); matched {
			return true
		}
	}
	return false
}
