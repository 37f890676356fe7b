package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"postern/internal/lang/outline"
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
	ofGit, err := p.protectRepositories()
	if err != nil {
		return err
	}
	seal = append(seal, ofGit...)
	for _, g := range grants {
		if g.kind == ReadOnly && g.origin != "filesystem.sockets" && g.origin != workingDirectory && !slices.ContainsFunc(grants, func(w grant) bool {
			return w.kind == Writable && within(w.actual, g.actual) && (w.actual != g.actual || w.info != nil)
		}) {
			seal = append(seal, g.actual)
		}
	}
	hidden, err := p.matches("hide", p.request.Policy.Hide)
	if err != nil {
		return err
	}
	protected, err := p.protectedPaths()
	if err != nil {
		return err
	}
	seal, mask = append(seal, protected...), append(mask, hidden...)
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
	p.dropInsideRepositories()
	return nil
}

// protectedPaths lists what filesystem.protect seals. It keeps a plain path from being made, and watches for new matches of a pattern.
func (p *planner) protectedPaths() (seal []string, err error) {
	patterns := p.request.Policy.Protect
	for _, pattern := range patterns {
		paths, err := p.matches("filesystem.protect", []string{pattern})
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			switch found, err := resolve(path); {
			case errors.Is(err, fs.ErrNotExist) && !isPattern(pattern):
				p.keepMissing(path)
			case err != nil && !errors.Is(err, fs.ErrPermission), slices.Contains(p.writable, found.actual): // a grant of the very path lifts it
			default:
				seal = append(seal, path)
			}
		}
	}
	for _, pattern := range slices.Concat(slices.DeleteFunc(slices.Clone(patterns), func(p string) bool { return !isPattern(p) }), outline.RunUnasked()) {
		p.watchFor(pattern)
	}
	return seal, nil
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
			if over, _ := p.nearest(at); kind == Repository && over.Path != m.Path { // the broker must not write in what covers it
				continue
			}
			p.addProtection(at, kind)
			if at == m.Path && kind == Mask && filepath.Dir(at) == "/etc" && isFile(actual) {
				p.add(Mount{Path: at, Kind: File}) // the host cannot take a mask off a file of the sandbox's own
			} else {
				p.guard(at, actual)
			}
			for at = filepath.Dir(at); m.Kind == Writable && at != m.Path && within(at, m.Path); at = filepath.Dir(at) {
				p.addProtection(at, NoRename)
				p.guard(at, m.Source+strings.TrimPrefix(at, m.Path))
			}
		case within(m.Source, actual) && (m.Kind == Writable && kind == Seal || kind == Mask) && m.Source != p.cwd:
			p.addProtection(m.Path, kind)
			p.guard(m.Path, m.Source)
		}
	}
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
