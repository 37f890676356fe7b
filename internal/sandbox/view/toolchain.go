package view

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"postern/internal/lang/outline"
)

// toolchains shows, read-only, the folders on PATH and what their programs need.
func (p *planner) toolchains() {
	for _, entry := range filepath.SplitList(p.request.Path) {
		if !filepath.IsAbs(entry) {
			continue
		}
		if exists(filepath.Join(entry, "../pyvenv.cfg")) {
			p.share(p.Home + "/.local/share/uv/python") // where uv's environments link to
		}
		folder, ok := p.share(entry)
		if !ok {
			p.examineGranted(entry)
			continue
		}
		p.shareToolchain(folder)
		programs, _ := os.ReadDir(folder)
		for _, program := range programs {
			if program.Name() == "rustup" {
				p.share(p.Home + "/.rustup")
			}
			if program.Type()&fs.ModeSymlink != 0 {
				p.shareProgram(filepath.Join(folder, program.Name()))
			}
		}
	}
}

// examineGranted is for a folder on PATH that is writable. What its links lead to is not shown, since a command may have made them.
func (p *planner) examineGranted(entry string) {
	found, err := resolve(entry)
	if err != nil || !withinAny(found.actual, p.writable) {
		return
	}
	programs, _ := os.ReadDir(found.actual)
	for _, program := range programs {
		if program.Name() == "rustup" {
			p.share(p.Home + "/.rustup")
		}
		if program.Name() == p.request.Command {
			if target, err := resolve(filepath.Join(found.actual, program.Name())); err == nil && !p.shows(target.actual) && !withinAny(target.actual, p.writable) {
				p.Missed = append(p.Missed, outline.Lack{What: "the program that " + program.Name() + " links to", Flag: "--read", Value: target.actual})
			}
		}
	}
}

// command shows a program that is named by its path, and not the project around
// it. A Python environment is the exception: without it, the program would run
// all the same, as another Python.
func (p *planner) command(name string) {
	path := p.absolute(name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || !strings.Contains(name, "/") {
		return
	}
	if environment := filepath.Join(path, "../.."); exists(environment + "/pyvenv.cfg") {
		p.share(environment)
		p.shareProgram(environment + "/bin/python")
	}
	p.share(path)
}

func (p *planner) shareProgram(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
		if program, ok := p.share(path); ok {
			p.shareToolchain(filepath.Dir(program))
		}
	}
}

// shareToolchain shows the folder above a bin folder, if that is an installation.
func (p *planner) shareToolchain(folder string) {
	root := filepath.Dir(folder)
	if root == p.Home+"/.local" {
		p.share(root + "/lib")
		return
	}
	marked := func(marker string) bool { return exists(filepath.Join(root, marker)) }
	if !slices.Contains([]string{"bin", "sbin", "shims", "condabin"}, filepath.Base(folder)) ||
		!slices.ContainsFunc([]string{"lib", "libexec", "pyvenv.cfg", "pkg/tool", "versions", "installs", "tools/image"}, marked) {
		return
	}
	if _, ok := p.share(root); ok {
		for _, secret := range []string{".env", ".netrc", ".npmrc", "credentials", "credentials.toml"} {
			p.request.Mask = append(p.request.Mask, filepath.Join(root, secret))
		}
	}
}

// share shows a path that the user did not ask for, if that is safe, and
// reports whether that added anything.
func (p *planner) share(path string) (actual string, added bool) {
	found, err := resolve(path)
	if _, escapes := found.escapes(p.exposed); err != nil || escapes || p.tooWide(found.actual) {
		return "", false
	}
	if _, taken := p.mounts[found.actual]; taken && !p.shows(found.actual) {
		return "", false
	}
	p.add(found.links...)
	if p.shows(found.actual) || withinAny(found.actual, p.writable) {
		return "", false
	}
	p.add(Mount{Path: found.actual, Kind: ReadOnly, Source: found.actual})
	return found.actual, true
}
