package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// protect covers what must stay unchanged or unseen inside the folders that are shared.
func (p *planner) protect(grants []grant) error {
	seal, mask := slices.Clone(p.request.Seal), slices.Clone(p.request.Mask)
	for _, path := range seal {
		if info, err := os.Stat(path); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
			if file, err := os.Open(path); err == nil {
				p.sealed = append(p.sealed, file)
			}
			if here, err := os.Stat(p.cwd); err == nil && os.SameFile(here, info) && slices.Contains(p.writable, p.cwd) {
				p.Notices = append(p.Notices, "the working directory holds the policy as a whole, so it is read-only: name the files, or move them to a folder")
			}
		}
	}
	for _, g := range grants {
		if g.kind == ReadOnly && g.origin != "filesystem.sockets" && g.origin != workingDirectory && !slices.ContainsFunc(grants, func(w grant) bool {
			return w.kind == Writable && within(w.actual, g.actual) && (w.actual != g.actual || w.info != nil)
		}) {
			seal = append(seal, g.actual)
		}
	}
	for _, folder := range p.writable {
		if git := filepath.Join(folder, ".git"); !slices.Contains(p.writable, git) {
			seal = append(seal, p.repository(git)...)
		}
	}
	for _, pattern := range p.request.Policy.Hide {
		found, err := p.glob(pattern)
		if err != nil {
			return fmt.Errorf("filesystem.hide: %s: %w: check its brackets", pattern, err)
		}
		mask = append(mask, found...)
	}
	if p.request.MaskSockets {
		mask = append(mask, p.hostSockets(grants)...)
	}
	for kind, paths := range map[Kind][]string{Seal: seal, Mask: mask} {
		for _, path := range paths {
			if err := p.protectPath(p.absolute(path), kind); err != nil {
				return err
			}
		}
	}
	return nil
}

// glob takes only the user's own text as a pattern, not the folder that it is relative to.
func (p *planner) glob(pattern string) ([]string, error) {
	literal := p.absolute(pattern)
	own := strings.TrimPrefix(pattern, "~")
	base := strings.NewReplacer(`\`, `\\`, `[`, `\[`, `*`, `\*`, `?`, `\?`).Replace(strings.TrimSuffix(literal, own))
	found, err := filepath.Glob(filepath.Clean(base + own))
	return append(found, literal), err
}

// repository lists the parts of a repository that make git run programs, which
// it would later do outside the sandbox.
func (p *planner) repository(git string) []string {
	if info, err := os.Stat(git); err != nil || !info.IsDir() {
		return []string{git} // a file here says where the repository is
	}
	var parts []string
	if exists(git + "/objects") {
		_ = os.Mkdir(git+"/hooks", 0o755) // if this user cannot, nor can the command
	}
	for _, name := range []string{"hooks", "config", "config.worktree", "commondir"} {
		parts = append(parts, filepath.Join(git, name))
	}
	// commondir would have git take its config and hooks from elsewhere.
	if !exists(git + "/commondir") {
		p.MustNotExist = append(p.MustNotExist, git+"/commondir")
	}
	for _, folder := range []string{"/modules", "/worktrees"} {
		_ = filepath.WalkDir(git+folder, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && exists(path+"/HEAD") {
				if folder == "/worktrees" && !p.showsWorktree(path) {
					parts = append(parts, path) // git would take it for deleted, and prune it
				} else {
					parts = append(parts, p.repository(path)...)
				}
				return filepath.SkipDir
			}
			return nil
		})
	}
	return parts
}

func (p *planner) showsWorktree(admin string) bool {
	content, _ := os.ReadFile(admin + "/gitdir")
	path := strings.TrimSpace(string(content))
	if !filepath.IsAbs(path) {
		path = filepath.Join(admin, path)
	}
	return p.shows(path)
}

// protectPath seals or masks a host path wherever the view shows it. Each folder and link
// on the way there becomes NoRename, or the path could be moved aside and made anew.
func (p *planner) protectPath(path string, kind Kind) error {
	found, err := resolve(path)
	for _, link := range found.links {
		p.protectResolved(link.Path, NoRename)
	}
	switch {
	case errors.Is(err, fs.ErrPermission) && withinAny(found.actual, p.writable):
		return fmt.Errorf("cannot protect %s: %w: make the folders above it searchable", path, err)
	case err == nil && found.info.Mode()&fs.ModeDevice == 0:
		p.protectResolved(found.actual, kind)
	}
	return nil
}

func (p *planner) protectResolved(actual string, kind Kind) {
	for _, m := range p.mounts {
		switch {
		case !m.binds():
		case within(actual, m.Source) && (m.Kind == Writable || kind == Mask):
			at := m.Path + strings.TrimPrefix(actual, m.Source)
			p.addProtection(at, kind)
			for at = filepath.Dir(at); m.Kind == Writable && at != m.Path && within(at, m.Path); at = filepath.Dir(at) {
				p.addProtection(at, NoRename)
			}
		case within(m.Source, actual) && (m.Kind == Writable && kind == Seal || kind == Mask) && m.Source != p.cwd:
			p.addProtection(m.Path, kind)
		}
	}
}

// MoveAsideForbidden moves aside each path of MustNotExist that the command has made, and says what it did.
func (v *View) MoveAsideForbidden() (notices []string) {
	for _, path := range v.MustNotExist {
		if !exists(path) {
			continue
		}
		_ = os.Chmod(filepath.Dir(path), 0o755) // the command may have taken the write bit away
		folder, err := os.MkdirTemp(filepath.Dir(path), "refused-")
		if err == nil {
			err = os.Rename(path, filepath.Join(folder, filepath.Base(path)))
		}
		outcome := "it is now in " + folder
		if err != nil {
			outcome = fmt.Sprintf("remove it before you run git (%v)", err)
		}
		notices = append(notices, fmt.Sprintf("the command made %s, which would let it choose what git runs: %s", path, outcome))
	}
	return notices
}

// CheckSealed reports a host path that the command could have written. A seal is
// lost when the host replaces its file, as most editors do.
func (v *View) CheckSealed(paths []string) error {
	isSealed := func(path string) bool {
		info, err := os.Lstat(path)
		return err == nil && slices.ContainsFunc(v.sealed, func(sealed *os.File) bool {
			held, err := sealed.Stat()
			return err == nil && os.SameFile(held, info)
		})
	}
	for _, path := range paths {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		found, err := resolve(absolute)
		exposed := withinAny(found.actual, v.writable)
		if err != nil || exposed && !isSealed(found.actual) && !isSealed(filepath.Dir(found.actual)) {
			return fmt.Errorf("%s was replaced in a folder that the command can write to, so it may be the command's work: "+
				"keep the policy outside that folder, or in a folder of its own", path)
		}
	}
	return nil
}
