package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

const seqDigits = 12

// rotate names the full file after its last record, and begins a new one. open
// finds the chain's end in the old file, just as it would after a crash between the two.
func (l *Log) rotate() error {
	if err := errors.Join(os.Rename(l.path, fmt.Sprintf("%s.%0*d", l.path, seqDigits, l.chain.seq)), l.file.Close()); err != nil {
		return err
	}
	if err := l.open(l.path); err != nil {
		return err
	}
	for earlier := rotated(l.path); l.options.Keep > 0 && len(earlier) > l.options.Keep; earlier = earlier[1:] {
		if err := os.Remove(earlier[0]); err != nil {
			return err
		}
	}
	return nil
}

// rotated lists the files of a log that were set aside, the oldest first.
func rotated(path string) (paths []string) {
	folder := filepath.Dir(path)
	entries, _ := os.ReadDir(folder) // a folder that cannot be listed has none that we made
	for _, entry := range entries {
		name := entry.Name()
		if _, ours := RotatedAfter(name); ours && name[:len(name)-seqDigits-1] == filepath.Base(path) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	return paths
}

// RotatedAfter reports whether a file was set aside, and after which record.
func RotatedAfter(path string) (seq uint64, ok bool) {
	suffix := filepath.Ext(path)
	if len(suffix) != 1+seqDigits {
		return 0, false
	}
	seq, err := strconv.ParseUint(suffix[1:], 10, 64)
	return seq, err == nil
}
