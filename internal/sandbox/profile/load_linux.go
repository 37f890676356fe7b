package profile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// maxSize is twenty times the size of Docker's default profile.
const maxSize = 256 << 10

// Load gives the filters of the profile at a path, or of the built-in allowlist if that is empty.
func Load(path string) (filters [][]bpf.RawInstruction, err error) {
	m, err := thisMachine()
	if err != nil {
		return nil, err
	}
	lists := []allowlist{builtIn(m)}
	if path != "" {
		content, err := readFile(path)
		if err != nil {
			return nil, err
		}
		list, err := parse(path, content, m)
		if err != nil {
			return nil, err
		}
		// A profile that only lists what to refuse narrows the built-in allowlist.
		lists = append(lists, list)
		if !permits(list.otherwise) {
			lists = lists[1:]
		}
	}
	for _, list := range lists {
		filter, err := bpf.Assemble(list.compile(m))
		if err != nil {
			return nil, err
		}
		if len(filter) > unix.BPF_MAXINSNS {
			return nil, fmt.Errorf("%s: this makes a filter of %d instructions, and the kernel takes %d: use fewer rules with args", path, len(filter), unix.BPF_MAXINSNS)
		}
		filters = append(filters, filter)
	}
	return filters, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("seccomp_profile: %w: name a JSON file, relative to the policy's", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("seccomp_profile: %s is not a file: name a JSON file, relative to the policy's", path)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(content) > maxSize {
		return nil, fmt.Errorf("%s: a profile may have at most %d KiB: list many calls in each rule's names", path, maxSize>>10)
	}
	return content, err
}
