package git

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// The most that is read of a file.
const (
	maxText  = 16 << 20
	maxIndex = 1 << 30
)

// Repository is one working tree, and the folders that git keeps for it.
type Repository struct {
	Tree string
	// Folder is where Tree's .git leads. Common differs from it in a linked worktree.
	Folder, Common string
	// Nested holds the trees that the index names as submodules, checked out or not.
	Nested []string
	// indexError says why Nested may lack some.
	indexError error
}

// Find returns the repository whose top is tree, if there is one, with its submodules and its
// other worktrees. It looks only at those for which reachable is true.
func Find(tree string, reachable func(tree string) bool) (found []Repository) {
	for trees := []string{tree}; len(trees) > 0; trees = trees[1:] {
		actual, err := filepath.EvalSymlinks(trees[0])
		if err != nil || !reachable(actual) || slices.ContainsFunc(found, func(r Repository) bool { return r.Tree == actual }) {
			continue
		}
		r, ok := open(actual)
		if !ok {
			continue
		}
		found, trees = append(found, r), append(trees, r.Nested...)
		for _, worktree := range r.Worktrees() {
			trees = append(trees, worktree.Tree)
		}
	}
	return found
}

func open(tree string) (Repository, bool) {
	r := Repository{Tree: tree, Folder: folderOf(tree)}
	if r.Folder == "" {
		return r, false
	}
	r.Common = commonOf(r.Folder)
	var links []string
	links, r.indexError = r.gitlinks()
	for _, link := range slices.Compact(slices.Sorted(slices.Values(links))) {
		r.Nested = append(r.Nested, filepath.Join(tree, link))
	}
	return r, true
}

// folderOf returns where a tree's .git leads, or nothing if it has none.
func folderOf(tree string) string {
	dotGit := tree + "/.git"
	if _, err := os.Lstat(dotGit); err != nil {
		return ""
	}
	if target, found := strings.CutPrefix(readLine(dotGit), "gitdir: "); found {
		return from(tree, target)
	}
	return dotGit
}

func commonOf(folder string) string { return from(folder, readLine(folder+"/commondir")) }

// Worktrees lists the linked worktrees as the repository records them, without Nested.
func (r Repository) Worktrees() (worktrees []Repository) {
	entries, _ := os.ReadDir(r.Common + "/worktrees")
	for _, entry := range entries {
		folder := r.Common + "/worktrees/" + entry.Name()
		worktrees = append(worktrees, Repository{Tree: filepath.Dir(from(folder, readLine(folder+"/gitdir"))), Folder: folder, Common: commonOf(folder)})
	}
	return worktrees
}

// IsGone reports whether git would prune this worktree's record.
func (r Repository) IsGone() bool {
	_, err := os.Lstat(r.Tree)
	return errors.Is(err, fs.ErrNotExist) && isMissing(r.Folder+"/locked")
}

// modules lists the git folders of the submodules that are kept in one, checked out or not.
func modules(folder string) (found []string) {
	for _, group := range []string{"/modules", "/worktrees"} {
		_ = filepath.WalkDir(folder+group, func(path string, entry fs.DirEntry, err error) error {
			if err != nil && entry != nil { // it could hold one
				found = append(found, path)
			}
			if err != nil || !entry.IsDir() || isMissing(path+"/HEAD") {
				return nil
			}
			if group == "/modules" {
				found = append(found, path)
			}
			found = append(found, modules(path)...)
			return fs.SkipDir
		})
	}
	return found
}

// from leaves ".." in place, since what comes before it may be a link.
func from(folder, path string) string {
	switch {
	case filepath.IsAbs(path):
		return path
	case path == "":
		return folder
	}
	return folder + "/" + path
}

func readLine(path string) string {
	content, _ := readFile(path, maxText)
	return strings.TrimRight(string(content), "\r\n")
}

// readFile does not wait for a pipe, or read a device, that was left in a file's place.
func readFile(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, errors.New("it is not a file, or is too large")
	}
	content := make([]byte, info.Size())
	_, err = io.ReadFull(file, content)
	return content, err
}
