package view

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const maxLinks = 40

// resolved is where a path really leads, and the symbolic links on the way.
type resolved struct {
	actual string
	info   fs.FileInfo
	links  []Mount
	// missing is the rest of a path that leads no further than actual.
	missing string
}

// resolve is filepath.EvalSymlinks that also tells which links it followed.
func resolve(path string) (resolved, error) {
	p := resolved{actual: "/"}
	for rest := path; rest != ""; {
		var step string
		step, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(p.actual, step)
		info, err := os.Lstat(next)
		if err != nil {
			p.missing = filepath.Join(step, rest)
			return p, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			p.actual, p.info = next, info
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			return p, err
		}
		p.links = append(p.links, Mount{Path: next, Kind: Link, Source: target})
		if len(p.links) > maxLinks {
			return p, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		if filepath.IsAbs(target) {
			p.actual = "/"
		}
		rest = target + "/" + rest
	}
	return p, nil
}

// escapes returns a link on the way that leads out of a folder in which a
// command may have made it.
func (p resolved) escapes(writable []string) (link string, found bool) {
	for _, l := range p.links {
		for _, folder := range writable {
			if within(l.Path, folder) && !within(p.actual, folder) {
				return l.Path, true
			}
		}
	}
	return "", false
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}
