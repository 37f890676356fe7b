package rules

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/plain"
	"postern/rules/internal/syntax"
)

// maxBytes bounds all the files of a policy together.
const maxBytes = 8 << 20

// Input is what a policy is made from.
type Input struct {
	// Paths holds files, and folders of *.hcl files.
	Paths []string
	// Allow holds further allow rules, written [protocol://]destination[:ports].
	Allow []string
	// Scope, unless empty, holds the CIDRs outside which no allow rule matches.
	Scope []string
	// Learn lets public destinations through that no rule matches.
	Learn bool
	// Texts holds further files that are not on disk, by name.
	Texts map[string][]byte
}

// Load reads and compiles a policy. The error for a path that cannot be read
// wraps an *fs.PathError; any other lists mistakes, each with its place and fix.
func Load(in Input) (*Policy, error) {
	files, err := findFiles(in.Paths)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	d := &decoder{Reader: new(syntax.Reader), defined: map[string]hcl.Range{}, policy: &Policy{
		files: files, clients: clients{map[[6]byte]string{}, map[netip.Addr][6]byte{}}, tools: tools{switches: map[string][]killSwitch{}},
	}}
	var bodies []*hclsyntax.Body
	room := maxBytes
	for i, name := range slices.Concat(files, slices.Sorted(maps.Keys(in.Texts))) {
		source := in.Texts[name]
		if i < len(files) {
			if source, err = readText(name, room+1); err != nil {
				return nil, fmt.Errorf("cannot read the policy: %w", err)
			}
		}
		room -= len(source)
		if room < 0 {
			return nil, fmt.Errorf("%s: the policy is larger than %d MiB: use wildcards and wider CIDRs", name, maxBytes>>20)
		}
		bodies = append(bodies, d.Parse(name, source))
	}
	if d.Err() == nil {
		d.files(bodies)
	}
	if err := d.Err(); err != nil {
		return nil, err
	}

	for _, target := range slices.Compact(slices.Sorted(slices.Values(in.Allow))) {
		r, err := parseAllow(strings.TrimSpace(target))
		if err != nil {
			return nil, fmt.Errorf("--allow: %w", err)
		}
		d.drafts = append(d.drafts, r)
	}
	var scope []netip.Prefix
	for _, text := range in.Scope {
		prefix, err := parsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--scope: %w", err)
		}
		scope = append(scope, prefix)
	}
	d.policy.compile(d.drafts, scope)
	if in.Learn {
		d.policy.startLearning()
	}
	return d.policy, nil
}

// findFiles expands folders, and lists a file once however often it is named.
func findFiles(paths []string) ([]string, error) {
	var files []string
	var seen []fs.FileInfo
	for _, path := range paths {
		members, err := policyFiles(path)
		if err != nil {
			return nil, err
		}
		for _, file := range members {
			info, err := os.Stat(file)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
				files, seen = append(files, file), append(seen, info)
			}
		}
	}
	return files, nil
}

func policyFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		// Names that begin with a dot are editors' lock files and macOS's resource forks.
		if name := entry.Name(); strings.EqualFold(filepath.Ext(name), ".hcl") && name[0] != '.' {
			files = append(files, filepath.Join(path, name))
		}
	}
	if len(files) == 0 {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("this folder has no *.hcl file")}
	}
	return files, nil
}

func readText(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(plain.Reader(file), int64(limit)))
}
