package executor

import (
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// firstLine is how much of a script the kernel reads to find its interpreter.
const firstLine = 256

// unrunnable says why a name is no program, with the status that a shell would give.
type unrunnable struct {
	status int
	text   string
}

func (u *unrunnable) Error() string { return u.text }

// find gives the absolute path of a program. It takes none from a relative entry of PATH.
func find(name string) (string, error) {
	path := name
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(name, "~/") {
		path = home + name[1:]
	}
	switch path, err := exec.LookPath(path); {
	case err == nil:
		return filepath.Abs(path)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, exec.ErrDot), errors.Is(err, fs.ErrNotExist):
		return "", &unrunnable{127, name + ": command not found"}
	default:
		return "", &unrunnable{126, name + ": not an executable file"}
	}
}

// programs is what a tool may run.
type programs struct{ paths, loaders []string }

// add allows a program, and the interpreters without which it cannot start.
func (p *programs) add(path string) {
	if slices.Contains(p.paths, path) {
		return
	}
	p.paths = append(p.paths, path)
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return // running it gives the error
	}
	defer file.Close()
	if binary, err := elf.NewFile(file); err == nil {
		for _, segment := range binary.Progs {
			if segment.Type == elf.PT_INTERP {
				loader, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
				if path, err := find(unix.ByteSliceToString(loader)); err == nil {
					p.loaders = append(p.loaders, path)
				}
			}
		}
		return
	}
	start := make([]byte, firstLine)
	n, _ := file.ReadAt(start, 0)
	for _, name := range interpreters(string(start[:n])) {
		if path, err := find(name); err == nil {
			p.add(path)
		}
	}
}

// interpreters names the program on a #! line and, if that is env, the one that env will run.
func interpreters(start string) []string {
	line, _, _ := strings.Cut(start, "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if !isScript || len(words) == 0 {
		return nil
	}
	if filepath.Base(words[0]) == "env" {
		for i := 1; i < len(words); i++ {
			switch word := strings.TrimPrefix(words[i], "-S"); {
			case word == "-u", word == "-C":
				i++
			case word != "" && word[0] != '-' && !strings.Contains(word, "="):
				return []string{words[0], word}
			}
		}
	}
	return words[:1]
}
