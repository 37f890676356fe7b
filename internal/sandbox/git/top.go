package git

import (
	"os"
	"path/filepath"
	"syscall"
)

// Top finds the working tree that a folder lies in. Like git, it trusts no .git of another user's.
func Top(folder string) (tree string, found bool) {
	for tree = folder; tree != "/"; tree = filepath.Dir(tree) {
		if info, err := os.Lstat(tree + "/.git"); err == nil {
			owner, _ := info.Sys().(*syscall.Stat_t)
			return tree, int(owner.Uid) == os.Geteuid()
		}
	}
	return "", false
}

// Keeper is the real path of the folder that holds a tree's history. vouches says that the
// folder knows of the tree. Unless it does, a command may have written the pointer to it.
func Keeper(tree string) (folder string, vouches bool) {
	own, err := filepath.EvalSymlinks(folderOf(tree))
	if err != nil || isMissing(own+"/HEAD") {
		return "", false
	}
	common, err := filepath.EvalSymlinks(commonOf(own))
	if err != nil {
		return "", false
	}
	if common != own {
		back, _ := filepath.EvalSymlinks(filepath.Dir(from(own, readLine(own+"/gitdir"))))
		return common, filepath.Dir(own) == common+"/worktrees" && back == tree
	}
	for _, s := range readConfig(own + "/config") {
		if s.key == "core.worktree" {
			vouches = same(from(own, s.value), tree)
		}
	}
	return own, vouches
}
