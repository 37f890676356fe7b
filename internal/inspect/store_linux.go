package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const (
	authorityFile = "ca.key"
	// authorityHeading is the file's first line, and names its format. PEM follows.
	authorityHeading = "postern ca 1"
)

// OpenAuthority returns the authority that is kept in a folder, and first makes
// it if there is none. It never replaces one, since clients trust it.
func OpenAuthority(folder string) (*Authority, error) {
	path := filepath.Join(folder, authorityFile)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createAuthority(path); err != nil {
			return nil, fmt.Errorf("cannot keep a CA in %s: %w: name a folder of yours with --state", folder, err)
		}
	}
	return ReadAuthority(path)
}

// ReadAuthority returns the authority in a file that OpenAuthority has made.
func ReadAuthority(path string) (*Authority, error) {
	text, err := readFile(path, maxCAFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA: %w: run as the file's owner, or name another folder with --state", err)
	}
	var a *Authority
	if heading, rest, _ := bytes.Cut(text, []byte("\n")); string(bytes.TrimSpace(heading)) == authorityHeading {
		a, err = ParseAuthority(rest)
	} else {
		err = fmt.Errorf("its first line is not %q", authorityHeading)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the CA in %s: %w: restore the file, or remove it and give every client the new certificate", path, err)
	}
	return a, nil
}

// createAuthority makes the whole file appear at once, unless another process's is there first.
func createAuthority(path string) error {
	a, err := NewAuthority()
	if err != nil {
		return err
	}
	text, err := a.Marshal()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	file, err := os.CreateTemp(folder.Name(), authorityFile+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = fmt.Fprintf(file, "%s\n%s", authorityHeading, text)
	if err := errors.Join(err, giveToOwnerOf(folder, file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return folder.Sync()
}

// giveToOwnerOf lets a service read what root has made in its folder.
func giveToOwnerOf(folder, file *os.File) error {
	var owner syscall.Stat_t
	if err := syscall.Fstat(int(folder.Fd()), &owner); err != nil || os.Geteuid() != 0 {
		return err
	}
	return file.Chown(int(owner.Uid), -1)
}
