package format

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Save replaces the file in one step. It writes through a symbolic link, and keeps the mode and owner.
func (c Change) Save() error {
	if err := c.save(); err != nil {
		return fmt.Errorf("%s is left as it was: %w", c.Path, err)
	}
	return nil
}

func (c Change) save() error {
	path, err := filepath.EvalSymlinks(c.Path)
	if err != nil {
		return err
	}
	// A rename would replace even a file that is read-only.
	old, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := old.Stat()
	if err = errors.Join(err, old.Close()); err != nil {
		return err
	}
	// A policy folder passes over names that begin with a dot.
	file, err := os.CreateTemp(filepath.Dir(path), ".postern-fmt-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(c.content)
	if owner, known := info.Sys().(*syscall.Stat_t); known {
		err = errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)))
	}
	if err = errors.Join(err, file.Chmod(info.Mode()), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
