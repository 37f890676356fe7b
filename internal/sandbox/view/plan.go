package view

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"postern/internal/sandbox/git"
	"postern/rules"
)

// Request is what a view is planned from.
type Request struct {
	Policy rules.Sandbox
	// Read and Write are grants from the command line, which must exist.
	Read, Write []string
	// Command is the program to run, and Path the PATH to find it in.
	Command, Path string
	// Seal holds what the command must not change, and Mask what it must not see.
	Seal, Mask []string
	// Etc holds the files of /etc that are replaced, by name.
	Etc map[string]string
	// MaskSockets is for kernels that cannot refuse a connection to a socket by its path.
	MaskSockets bool
	// Tool is nil unless the view is for one call of a tool.
	Tool *Tool
}

type planner struct {
	View
	request Request
	cwd     string
	// tops holds the folders from which patterns start.
	tops []string
	// noHome says that the user has no home for ~ to stand for.
	noHome      bool
	mounts      map[string]Mount
	protections map[string]Mount
	// exposed holds the folders in which this command or an earlier one may have made links.
	exposed []string
}

const workingDirectory = "the working directory"

// grantList is the paths that one setting or flag asks for.
type grantList struct {
	origin string
	paths  []string
	kind   Kind
}

// grant is a path that the user asked for.
type grant struct {
	resolved
	kind   Kind
	origin string
}

// Plan works a view out. It changes nothing on the host, but for making the
// folders that the policy grants for writing.
func Plan(request Request) (*View, error) {
	p := &planner{request: request, mounts: map[string]Mount{}, protections: map[string]Mount{}}
	p.guarded, p.Roles = map[string]guardedFile{}, map[string]git.Role{}
	cwd, err := os.Getwd()
	var found resolved
	if err == nil {
		found, err = resolve(cwd)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot find the working directory: %w", err)
	}
	p.cwd, p.tops, p.planned = found.actual, []string{found.actual}, time.Now()
	p.add(found.links...)
	p.system()
	p.home()
	grants, err := p.grants()
	if err != nil {
		return nil, err
	}
	p.toolchains()
	for _, g := range grants {
		if err := p.grant(g); err != nil {
			return nil, err
		}
	}
	p.command(request.Command)
	if request.Tool != nil {
		p.addToolMounts()
	}
	p.dropCovered()
	if err := p.protect(grants); err != nil {
		return nil, err
	}

	outsideIn := func(a, b Mount) int { return cmp.Or(depth(a)-depth(b), strings.Compare(a.Path, b.Path)) }
	p.Mounts = append(slices.SortedFunc(maps.Values(p.mounts), outsideIn), slices.SortedFunc(maps.Values(p.protections), outsideIn)...)
	p.Guards = p.guards()
	return &p.View, nil
}

func (p *planner) add(mounts ...Mount) {
	for _, m := range mounts {
		p.mounts[m.Path] = m
	}
}

// addProtection keeps the strongest that is asked for at each path.
func (p *planner) addProtection(path string, kind Kind) {
	p.protections[path] = Mount{Path: path, Kind: max(p.protections[path].Kind, kind)}
}

// home puts the private home where the real one is, so that paths into it keep working.
func (p *planner) home() {
	p.Home, p.noHome = "/home/agent", true
	if found, err := resolve(filepath.Join("/", os.Getenv("HOME"))); err == nil && found.info.IsDir() && !reserved(found.actual) && !isSystem(found.actual) {
		p.Home, p.noHome = found.actual, false
		p.add(found.links...)
	}
	p.add(Mount{Path: p.Home, Kind: Scratch, Mode: 0o700})
}

func (p *planner) absolute(path string) string { return placeOf(p.cwd, p.Home, path) }

// grants resolves what was asked for, the weakest claim to a path first.
func (p *planner) grants() ([]grant, error) {
	var grants []grant
	p.Dir = p.cwd
	if !p.tooWide(p.cwd) && !within(p.cwd, "/etc") {
		grants = append(grants, grant{resolved{actual: p.cwd}, Writable, workingDirectory})
	}
	policy := p.request.Policy
	lists := []grantList{
		{"filesystem.home", slices.DeleteFunc([]string{policy.Home}, func(s string) bool { return s == "" }), Writable},
		{"filesystem.sockets", policy.Sockets, ReadOnly},
		{"filesystem.read", policy.Read, ReadOnly},
		{"--read", p.request.Read, ReadOnly},
		{"filesystem.write", policy.Write, Writable},
		{"--write", p.request.Write, Writable},
	}
	if p.request.Tool != nil {
		grants, lists = p.toolGrants(grants)
	}
	for _, list := range lists {
		fromPolicy := !strings.HasPrefix(list.origin, "--")
		for _, path := range list.paths {
			if path == "" {
				return nil, fmt.Errorf("%s was given an empty path: write . for the working directory", list.origin)
			}
			if p.noHome && strings.HasPrefix(path, "~") {
				return nil, fmt.Errorf("%s %s: $HOME is not a folder: set it, or write the full path", list.origin, path)
			}
			found, err := resolve(p.absolute(path))
			if errors.Is(err, fs.ErrNotExist) && fromPolicy && list.kind == Writable {
				if err = os.MkdirAll(p.absolute(path), 0o700); err == nil {
					found, err = resolve(p.absolute(path))
				}
			}
			switch {
			case errors.Is(err, fs.ErrNotExist) && fromPolicy:
				p.Notices = append(p.Notices, fmt.Sprintf("%s lists %s, which does not exist here", list.origin, path))
			case err != nil:
				return nil, fmt.Errorf("%s %s: %w: name a path that exists and that you can reach", list.origin, path, err)
			default:
				grants = append(grants, grant{found, list.kind, list.origin})
			}
		}
	}
	grants = p.shareRepository(grants)
	p.tops = slices.Compact(p.tops)
	for _, g := range grants {
		if g.kind == Writable {
			p.writable = append(p.writable, g.actual)
		}
	}
	p.exposed = p.writable
	if p.request.Tool != nil {
		p.upgradeToolGrants(grants)
	}
	if !slices.ContainsFunc(grants, func(g grant) bool { return within(p.cwd, g.actual) && g.origin != "filesystem.home" }) {
		p.withoutWorkingDirectory()
	}
	return grants, nil
}

func (p *planner) withoutWorkingDirectory() {
	if isSystem(p.cwd) || within(p.cwd, "/etc") {
		return // it is there, read-only
	}
	if p.cwd != "/" {
		p.Dir = p.Home
		fix := "add --read . or --write ."
		if p.request.Tool != nil {
			fix = `give the tool read = ["."]`
		}
		p.Notices = append(p.Notices, fmt.Sprintf(
			"%s is too much to share unasked, so the command starts in a private home: run from a project's folder, or %s", p.cwd, fix))
	}
}

// tooWide reports whether a folder holds a home or the system, and so is shared only on request.
func (p *planner) tooWide(folder string) bool {
	return within(p.Home, folder) || reserved(folder) || isSystem(folder) ||
		slices.Contains([]string{"/home", "/root", "/run", "/var"}, folder) || filepath.Dir(folder) == "/home"
}

func (p *planner) grant(g grant) error {
	if link, found := g.escapes(p.exposed); found {
		return fmt.Errorf("%s: %s is a link that a wrapped command could have made, and it leads to %s: if you mean that, name that path", g.origin, link, g.actual)
	}
	if reserved(g.actual) {
		return fmt.Errorf("%s: %s cannot be shared, since the sandbox has its own: name the files or folders that the command needs", g.origin, g.actual)
	}
	m := Mount{Path: g.actual, Kind: g.kind, Source: g.actual}
	switch {
	case g.origin == "filesystem.home" && !g.info.IsDir():
		return fmt.Errorf("%s: %s is not a folder: name one", g.origin, g.actual)
	case g.origin == "filesystem.home":
		m.Path, g.links = p.Home, nil
	case g.origin == "filesystem.sockets":
		p.Sockets = append(p.Sockets, g.actual)
		if p.shows(g.actual) {
			p.add(g.links...)
			return nil
		}
	case g.info != nil && g.info.Mode().Type() == fs.ModeSocket && !slices.Contains(p.Sockets, g.actual):
		p.Notices = append(p.Notices, fmt.Sprintf("%s does not let the command connect to the socket %s: for that, the policy needs filesystem { sockets = [%q] }", g.origin, g.actual, g.actual))
	case g.info != nil && g.info.Mode()&fs.ModeDevice != 0:
		m.Kind = Device
	}
	p.add(append(g.links, m)...)
	return nil
}

// enclosing returns the nearest mount above a path.
func (p *planner) enclosing(path string) (m Mount, found bool) {
	for !found && path != "/" {
		path = filepath.Dir(path)
		m, found = p.mounts[path]
	}
	return m, found
}

// nearest returns the mount that a path lies in.
func (p *planner) nearest(path string) (m Mount, found bool) {
	m, found = p.mounts[path]
	if found {
		return m, true
	}
	return p.enclosing(path)
}

// shows reports whether the view has the host's path in its usual place.
func (p *planner) shows(path string) bool {
	m, found := p.nearest(path)
	return found && m.binds() && m.Source == m.Path
}

// dropCovered removes binds that change nothing, since a file cannot be renamed
// across a mount, or replaced under one.
func (p *planner) dropCovered() {
	for path, m := range p.mounts {
		if outer, found := p.enclosing(path); found && m.binds() && m.Source == path && outer.Kind == m.Kind && outer.Source == outer.Path {
			delete(p.mounts, path)
		}
	}
}
