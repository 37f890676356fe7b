package git

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// Review finds what a command has done that would make git run a program, and that
// cannot be refused, because git's ordinary work needs the same calls.
type Review struct {
	// Trees holds the folders that the command can write, and Known the repositories that Find gave for them.
	Trees []string
	Known []Repository

	plans, worktrees, modules []string
}

// Begin notes how things stand before the command runs.
func (v *Review) Begin() {
	for _, r := range v.Known {
		v.plans = append(v.plans, r.plannedPrograms()...)
		v.modules = append(v.modules, modules(r.Common)...)
		for _, worktree := range r.Worktrees() {
			if !worktree.IsGone() {
				v.worktrees = append(v.worktrees, worktree.Folder)
			}
		}
	}
}

// Findings describes each change since Begin in a sentence.
func (v *Review) Findings() (findings []string) {
	add := func(format, path string) {
		if finding := fmt.Sprintf(format, path); !slices.Contains(findings, finding) {
			findings = append(findings, finding)
		}
	}
	for _, tree := range v.Trees {
		if folder := folderOf(tree); folder != "" && !v.knows(tree) && !isMissing(folder+"/HEAD") {
			add("%q is a new repository, whose config and hooks can make git run anything: read them before you run git there", tree)
		}
	}
	for _, before := range v.Known {
		r, _ := open(before.Tree)
		if !same(r.Folder, before.Folder) || !same(r.Common, before.Common) {
			add("%q no longer leads to the repository that it did: look at it before you run git there", before.Tree+"/.git")
		}
		if r.indexError != nil && before.indexError == nil {
			add("%q cannot be read, so it may name a nested repository that makes git run anything: delete it, and run git reset", r.Folder+"/index")
		}
		for _, tree := range r.Nested {
			if folderOf(tree) != "" && !v.knows(tree) {
				add("%q is a new repository that the index names, so even git status obeys its config: read that, or delete its .git, before you run git", tree)
			}
		}
		for _, folder := range modules(before.Common) {
			if !slices.Contains(v.modules, folder) {
				add("%q is a new submodule's git folder: read its config and hooks before you run git", folder)
			}
		}
		for _, plan := range before.plannedPrograms() {
			if !slices.Contains(v.plans, plan) {
				path, _, _ := strings.Cut(plan, "\x00")
				add("%q names a program that git will run if you continue what was begun: read it first, or use --abort", path)
			}
		}
		for _, w := range before.Worktrees() {
			if !slices.Contains(v.worktrees, w.Folder) && folderOf(w.Tree) != "" && (!same(folderOf(w.Tree), w.Folder) || !same(w.Common, before.Common)) {
				add("%q is a new worktree that takes its config from another repository: delete it before you run git there", w.Tree)
			}
		}
	}
	return findings
}

func (v *Review) knows(tree string) bool {
	return slices.ContainsFunc(v.Known, func(r Repository) bool { return same(r.Tree, tree) })
}

// plannedPrograms lists the lines by which an unfinished rebase or cherry-pick would
// run a program, each after its file's path and a NUL.
func (r Repository) plannedPrograms() (plans []string) {
	builtIn := []string{"ort", "recursive", "resolve", "octopus", "ours", "subtree"}
	todo := r.Folder + "/rebase-merge/git-rebase-todo"
	for line := range strings.Lines(readLine(todo)) {
		if words := strings.Fields(line); len(words) > 0 && (words[0] == "exec" || words[0] == "x") {
			plans = append(plans, todo+"\x00"+strings.TrimSpace(line))
		}
	}
	strategy := r.Folder + "/rebase-merge/strategy"
	if name := readLine(strategy); name != "" && !slices.Contains(builtIn, name) {
		plans = append(plans, strategy+"\x00"+name)
	}
	options := r.Folder + "/sequencer/opts"
	for _, s := range readConfig(options) {
		if strings.HasPrefix(s.key, "include") || strings.HasSuffix(s.key, ".strategy") && !slices.Contains(builtIn, s.value) {
			plans = append(plans, options+"\x00"+s.value)
		}
	}
	return plans
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return err != nil
}

func same(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
