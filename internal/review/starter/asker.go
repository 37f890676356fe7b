package starter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	programPatience = 30 * time.Second
	lookupPatience  = 3 * time.Second
)

// asker runs programs in an empty folder, where no project's settings apply.
type asker struct {
	ctx    context.Context
	folder string
	path   []string
}

func newAsker(ctx context.Context) (*asker, error) {
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	home, homeless := os.UserHomeDir()
	if err := errors.Join(err, homeless); err != nil {
		return nil, err
	}
	a := &asker{ctx: ctx}
	isHere := func(path string) bool {
		actual, _ := filepath.EvalSymlinks(path)
		return strings.HasPrefix(actual+"/", strings.TrimSuffix(here, "/")+"/")
	}
	// A wrapped command may have written the programs in a project, such as those of its Python environment.
	a.path = slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(entry string) bool {
		return !filepath.IsAbs(entry) || !isHere(home) && (isHere(entry) || strings.HasPrefix(entry, here+"/"))
	})
	// Some tools also read the folders above their own, and anyone can write to /tmp.
	a.folder, err = os.MkdirTemp(home, ".postern-init")
	return a, err
}

func (a *asker) close() { _ = os.RemoveAll(a.folder) }

func (a *asker) find(name string) string {
	for _, folder := range a.path {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path
		}
	}
	return ""
}

// run returns what a program prints, even if it fails. files, by name, are put in its folder first.
func (a *asker) run(files map[string]string, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(a.ctx, programPatience)
	defer cancel()
	folder, err := os.MkdirTemp(a.folder, "")
	for file, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, file), []byte(content), 0o600))
	}
	if err != nil {
		return "", err
	}
	command := exec.CommandContext(ctx, a.find(name), args...)
	command.Dir, command.WaitDelay = folder, time.Second
	command.Env = append(command.Environ(), "PATH="+strings.Join(a.path, string(filepath.ListSeparator)), "COLUMNS=1000", "NO_COLOR=1")
	output, err := command.Output()
	if err != nil { // what it says may hold a credential
		err = fmt.Errorf("%s %s: %w", name, args[0], err)
	}
	return string(output), err
}
