package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Logs replaces each folder with the logs in it, in the order of their names. A file that was set aside
// goes with its log, unless it is named or that is gone. notify hears of what may be a log but cannot be read.
func Logs(paths []string, notify func(string)) (logs []string, err error) {
	for _, path := range paths {
		entries, err := os.ReadDir(path)
		if info, missing := os.Stat(path); missing != nil || !info.IsDir() {
			logs = append(logs, path)
			continue
		}
		before := len(logs)
		for _, entry := range entries {
			file := filepath.Join(path, entry.Name())
			_, isRotated := RotatedAfter(file)
			switch {
			case strings.HasPrefix(entry.Name(), "."), isRotated && slices.Contains(logs, strings.TrimSuffix(file, filepath.Ext(file))):
			case isLog(file):
				logs = append(logs, file)
			case strings.Contains(strings.ToLower(entry.Name()), ".jsonl") && file != CursorPath(strings.TrimSuffix(file, filepath.Ext(file))):
				notify(file + " is left out, since it does not begin as an audit log does: unpack it, if it is compressed")
			}
		}
		if len(logs) == before {
			return nil, unreadable(errors.Join(err, fmt.Errorf("the folder %s holds none: name the folder that --audit writes to", path)))
		}
	}
	return once(logs), nil
}

// Files is Logs with the files that each has set aside.
func Files(paths []string, notify func(string)) (files []string, err error) {
	logs, err := Logs(paths, notify)
	for _, log := range logs {
		files = append(append(files, rotated(log)...), log)
	}
	return once(files), err
}

func once(paths []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(paths, func(path string) bool {
		whole, _ := filepath.Abs(path) // without a working directory, it cannot be read either
		known := seen[whole]
		seen[whole] = true
		return known
	})
}

func isLog(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	for _, err := range Records(path) {
		return err == nil || errors.Is(err, ErrVersion) || errors.Is(err, os.ErrPermission) || errors.As(err, new(*TornError))
	}
	return filepath.Ext(path) == ".jsonl" // it has just been begun
}
