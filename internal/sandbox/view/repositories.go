package view

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"postern/internal/sandbox/git"
)

// protectRepositories covers what git obeys, which it would later do outside the sandbox.
// It returns the paths that need a seal.
func (p *planner) protectRepositories() (seal []string, err error) {
	for _, folder := range p.writable {
		if !slices.Contains(p.writable, folder+"/.git") {
			p.review.Trees = append(p.review.Trees, folder)
			p.review.Known = append(p.review.Known, git.Find(folder, func(tree string) bool { return withinAny(tree, p.writable) })...)
		}
	}
	p.review.Begin()
	var folders, obeyed []string
	for _, r := range p.review.Known {
		folders, obeyed = append(folders, r.Tree+"/.git", r.Folder, r.Common), append(obeyed, r.Obeyed()...)
		if found, err := resolve(r.Folder); err == nil {
			p.Roles[found.actual] = git.Shared
		}
		for _, worktree := range r.Worktrees() {
			if found, err := resolve(worktree.Folder); err == nil && worktree.IsGone() {
				p.Roles[found.actual] = git.NewWorktree
			}
		}
	}
	var gitFolders []string
	for _, path := range folders {
		found, err := resolve(path)
		if err == nil && found.info.IsDir() && (exists(found.actual+"/HEAD") || filepath.Base(found.actual) == ".git") {
			gitFolders = append(gitFolders, found.actual)
		} else {
			obeyed = append(obeyed, path) // a file that says where the repository is, or a place that it names
		}
	}
	// A grant of the very path lifts its protection, unless that is how it comes to be shared at all.
	lifted := slices.DeleteFunc(slices.Clone(gitFolders), func(folder string) bool {
		return !slices.Contains(p.writable, folder) || !withinAny(filepath.Dir(folder), p.writable)
	})
	for _, path := range folders {
		if found, _ := resolve(path); slices.Contains(gitFolders, found.actual) && !withinAny(found.actual, lifted) {
			if err := p.protectPath(path, Repository); err != nil {
				return nil, err
			}
		}
	}
	for _, path := range obeyed {
		switch found, err := resolve(path); {
		case withinAny(found.actual, gitFolders), !withinAny(found.actual, p.writable):
		case errors.Is(err, fs.ErrNotExist):
			p.keepMissing(path)
		case err == nil && !slices.Contains(p.writable, found.actual):
			seal = append(seal, path)
		}
	}
	return seal, nil
}

// dropInsideRepositories removes the mounts that would only keep the broker from a part of
// a git folder, and leaves it no git folder that lies in something sealed.
func (p *planner) dropInsideRepositories() {
	for _, top := range p.protections {
		if top.Kind >= Repository {
			maps.DeleteFunc(p.protections, func(path string, m Mount) bool {
				return m.Kind <= Repository && path != top.Path && within(path, top.Path)
			})
		}
	}
}
