package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	for earlier := l.rotated(); l.options.Keep > 0 && len(earlier) > l.options.Keep; earlier = earlier[1:] {
		if err := os.Remove(earlier[0]); err != nil {
			return err
		}
	}
	return nil
}

// rotated lists the files that were set aside, the oldest first.
func (l *Log) rotated() (paths []string) {
	folder := filepath.Dir(l.path)
	entries, _ := os.ReadDir(folder) // a folder that cannot be listed has none that we made
	for _, entry := range entries {
		if seq, ours := strings.CutPrefix(entry.Name(), filepath.Base(l.path)+"."); ours && len(seq) == seqDigits && strings.Trim(seq, "0123456789") == "" {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths
}
