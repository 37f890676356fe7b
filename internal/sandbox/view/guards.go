package view

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// guardedFile is what a protection covered on the host when the view was planned.
type guardedFile struct {
	path string
	info fs.FileInfo
}

// guard notes a protection that the host can undo, by replacing the file at the host's path.
func (p *planner) guard(path, actual string) {
	info, err := os.Lstat(actual)
	// Nobody saves a socket. Root's commands all have a folder of /etc hidden, which is not worth a broker.
	if err == nil && info.Mode().Type() != fs.ModeSocket && (!info.IsDir() || !within(path, "/etc")) {
		p.guarded[path] = guardedFile{actual, info}
	}
}

// keepMissing has the broker refuse to make a path, if that is in a folder that the command can write.
func (p *planner) keepMissing(path string) {
	found, _ := resolve(path)
	actual := filepath.Join(found.actual, found.missing)
	if withinAny(actual, p.writable) && p.shows(actual) && !slices.Contains(p.missing, actual) {
		p.missing = append(p.missing, actual)
		for _, link := range found.links {
			p.protectResolved(link.Path, NoRename)
		}
	}
}

// guards lists the protections that guard has noted, outermost first.
func (p *planner) guards() (guards []Mount) {
	for _, m := range p.Mounts {
		if file, found := p.guarded[m.Path]; found && m.Kind >= NoRename {
			m.Folder = file.info.IsDir()
			guards = append(guards, m)
		}
	}
	for _, path := range p.missing {
		guards = append(guards, Mount{Path: path, Kind: Seal, Missing: true})
	}
	for _, m := range p.Mounts { // a file that is granted alone is a mount point, onto which nothing can be renamed
		if m.Kind == Writable && isFile(m.Source) && p.request.Tool == nil {
			guards = append(guards, m)
		}
	}
	return guards
}

// Findings says what the user should look at, now that the command has ended.
func (v *View) Findings() []string {
	findings := append(v.review.Findings(), v.changedUnasked()...)
	for _, path := range v.missing {
		if exists(path) {
			findings = append(findings, fmt.Sprintf("%q is protected, but was made during the run: if that was not you, read it before anything on the host does", path))
		}
	}
	for _, m := range v.Guards {
		file := v.guarded[m.Path]
		now, err := os.Lstat(file.path)
		if m.Kind == NoRename || err != nil || os.SameFile(now, file.info) {
			continue
		}
		risk := "changed it then: check it"
		if m.Kind == Mask {
			risk = "read it then: to rule that out, keep it in a folder that is hidden as a whole"
		}
		findings = append(findings, fmt.Sprintf("%q was replaced during the run and stayed protected, but a command that lay in wait for that moment could have %s", file.path, risk))
	}
	return findings
}
