package view

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Give adds the policy's own files, each beside the host's or in the place of one.
func (v *View) Give(files map[string]string) error {
	for i, path := range slices.Sorted(maps.Keys(files)) {
		if v.splitMountsAbove(path) {
			v.Mounts = append(v.Mounts, Mount{Path: path, Kind: File, Source: files[path]})
			continue
		}
		actual, _ := filepath.EvalSymlinks(path)
		if info, err := os.Stat(actual); err != nil || !info.Mode().IsRegular() || !within(actual, "/etc") && !isSystem(actual) {
			return fmt.Errorf("file %q cannot be added there: choose a path outside the folders that the command can write, such as one in /etc", path)
		}
		source := fmt.Sprint("/etc/postern-files/", i)
		v.AddFiles(map[string][]byte{source: []byte(files[path])}, map[string]string{actual: source})
	}
	return nil
}

// CanWrite reports whether a command in this view, or in an earlier one like it, could have chosen what a host's path holds.
func (v *View) CanWrite(path string) bool {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return true
	}
	found, err := resolve(absolute)
	_, redirected := found.escapes(v.writable)
	return err != nil || redirected || withinAny(found.actual, v.writable)
}
