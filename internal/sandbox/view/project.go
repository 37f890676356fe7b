package view

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"postern/internal/lang/outline"
	"postern/internal/sandbox/git"
)

const byRepository = "--repository"

// shareRepository adds what git needs around the working directory or, if that was not asked for, notes the lack.
func (p *planner) shareRepository(grants []grant) []grant {
	tree, found := git.Top(p.cwd)
	if !found || p.request.Tool != nil || p.tooWide(p.cwd) || p.tooWide(tree) || p.mounts[tree].Kind == Scratch || within(tree, "/etc") {
		return grants
	}
	lacks := func(path string) bool {
		return path != "" && !slices.ContainsFunc(grants, func(g grant) bool {
			return g.kind == Writable && g.origin != "filesystem.home" && within(path, g.actual)
		})
	}
	keeper, vouches := git.Keeper(tree)
	if !p.request.Policy.Repository {
		if lacks(tree) || lacks(keeper) {
			p.Missed = append(p.Missed, outline.Lack{What: "the git repository around the working directory", Flag: byRepository})
		}
		return grants
	}
	p.tops = append(p.tops, tree)
	if lacks(tree) {
		grants = append(grants, grant{resolved{actual: tree}, Writable, byRepository})
	}
	switch {
	case !lacks(keeper):
	case vouches && !p.tooWide(keeper):
		grants = append(grants, grant{resolved{actual: keeper}, Writable, byRepository})
	default:
		p.Notices = append(p.Notices, fmt.Sprintf("%s/.git leads to %s, which does not point back, so a command may have written that: if it is right, add --write %[2]s", tree, keeper))
	}
	return grants
}

// maxStamped bounds the files that are looked at in one watched folder.
const maxStamped = 200

// watch is a pattern, and how its files were at the start.
type watch struct {
	folder, pattern string
	before          map[string]string
}

// watchFor has the summary name the files of a pattern that the run creates or changes.
func (p *planner) watchFor(pattern string) {
	for _, folder := range p.tops {
		if withinAny(folder, p.writable) {
			w := watch{folder: folder, pattern: pattern}
			w.before = w.stamps(p.Home)
			p.watches = append(p.watches, w)
		}
	}
}

// stamps gives for each file something that any write changes.
func (w watch) stamps(home string) map[string]string {
	stamps := map[string]string{}
	found, _ := glob(w.folder, home, w.pattern) // a bad one has ended the start
	for _, top := range found {
		seen := 0
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			seen++
			if info, gone := os.Lstat(path); err == nil && gone == nil && (!entry.IsDir() || seen == maxStamped) {
				stamps[path] = stamp(info)
			}
			if seen == maxStamped {
				return fs.SkipAll
			}
			return nil
		})
	}
	return stamps
}

func (v *View) changedUnasked() (findings []string) {
	var changed []string
	for _, w := range v.watches {
		for path, now := range w.stamps(v.Home) {
			if w.before[path] != now && !withinAny(path, v.missing) && !slices.ContainsFunc(v.Guards, func(g Mount) bool { return g.Kind >= Seal && within(path, g.Path) }) {
				changed = append(changed, path)
			}
		}
	}
	if changed == nil {
		return nil
	}
	return []string{"created or changed during the run, and of a kind that the host may run unasked, so read it first: " + quoted(slices.Compact(slices.Sorted(slices.Values(changed))))}
}
